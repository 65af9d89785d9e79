"""From what the runs showed to a verdict."""

from __future__ import annotations

import math
import signal
from collections.abc import Iterator
from typing import Any

from nanbench.diagnose import remedies
from nanbench.diagnose.investigation import Inquiry, Options
from nanbench.probe.observation import Crash, Observation
from nanbench.probe.origin import Origin
from nanbench.registry import Registry
from nanbench.report.wording import plural
from nanbench.results.diagnosis import Diagnosis, HarmRecord, Health, Reading, RemedyRecord, UpdateRecord
from nanbench.results.records import ErrorRecord

# What a worker raises because its parent has gone.
_ORPHANED = ("EOFError", "BrokenPipeError", "ConnectionResetError")


def conclude(options: Options, inquiry: Inquiry) -> Diagnosis:
    first, harm = inquiry.first, inquiry.harm
    observations = first.observations
    harmed = [seen for seen in observations if seen.harm]
    busiest = max(observations, key=lambda seen: seen.own_updates, default=Observation())
    shown = min(harmed, key=lambda seen: seen.harm.moment.clock if seen.harm else 0, default=busiest)
    crash = _crash(observations, first.exit_code)
    verdict, summary = _verdict(inquiry, crash)
    failure: dict[str, Any] = {}
    if harm and verdict == "failed":
        failure = {
            "harm": HarmRecord(kind=harm.kind, update=harm.moment.update, process=shown.process, tensors=harm.tensors),
            "origin": inquiry.origin,
            "remedy": _remedy(inquiry.origin) if inquiry.origin else None,
        }
    return Diagnosis(
        verdict=verdict,
        summary=summary,
        **failure,
        why_no_origin=inquiry.why_no_origin if harm and not inquiry.origin else "",
        exception=ErrorRecord(type=crash.type, message=crash.message, traceback=crash.traceback) if crash else None,
        notes=list(dict.fromkeys(_notes(inquiry, crash))),
        detections={name: at.update for name, at in sorted(shown.detections.items(), key=lambda item: item[1].order)},
        recent_updates=[
            UpdateRecord(update=row.update, **{k: _reading(v) for k, v in vars(row).items() if k != "update"})
            for row in shown.recent
        ],
        gradient_norms=shown.curves["gradient_norm"].points if "gradient_norm" in shown.curves else [],
        updates=sum(seen.own_updates for seen in observations),
        scaler_skips=sum(seen.scaler_skips for seen in observations),
        command=list(options.command),
        seed=options.seed,
        runs=inquiry.runs,
        replay=inquiry.replay,
        exit_code=first.exit_code,
        interrupted=inquiry.was_interrupted,
        libraries=next((letter.versions for letter in first.letters if letter.seen is shown), {}),
    )


def _crash(observations: list[Observation], exit_code: int | None) -> Crash | None:
    """A worker's comes first, since its parent's often only follows from it."""
    crashes = [seen.crash for seen in reversed(observations) if seen.crash]
    telling = sorted((crash for crash in crashes if crash.type not in _ORPHANED), key=lambda c: not c.numerical)
    return next(iter(telling or (crashes if exit_code else [])), None)


def _verdict(inquiry: Inquiry, crash: Crash | None) -> tuple[Health, str]:
    first, harm = inquiry.first, inquiry.harm
    updates = sum(seen.own_updates for seen in first.observations)
    so_far = f"No non-finite value did harm in {plural(updates, 'update')}."
    if harm and harm.is_confirmed:
        return "failed", f"{harm}."
    if harm:
        return "inconclusive", f"{harm.tensors[0]} became non-finite and stayed so. It may be a normaliser."
    if inquiry.was_interrupted:
        return "inconclusive", f"The run was interrupted. {so_far}"
    if crash:
        error = f"{crash.type}: {crash.message.partition(chr(10))[0]}".rstrip(".: ")
        return "inconclusive", f"The script died of something other than a non-finite value: {error}. {so_far}"
    if code := first.exit_code:
        how = f"was killed by {signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exited with code {code}"
        return "inconclusive", f"The script {how}. {so_far}"
    if not first.letters:
        return "inconclusive", "Nothing was watched. The command must start Python 3.10 or later, without -I, -E or -S."
    if any(seen.is_blind for seen in first.observations):
        return "inconclusive", "The script could not be watched to its end."
    if not updates:
        return (
            "inconclusive",
            "The script ended without a torch backward() or optimizer step, so there was nothing to judge.",
        )
    return "healthy", so_far


def _notes(inquiry: Inquiry, crash: Crash | None) -> Iterator[str]:
    observations, harm = inquiry.first.observations, inquiry.harm
    scaler_skips = sum(seen.scaler_skips for seen in observations)
    own_skips = sum(seen.skipped_updates for seen in observations) - scaler_skips
    in_a_row = max((seen.skips_in_a_row for seen in observations), default=0)
    if scaler_skips:
        yield f"GradScaler skipped {plural(scaler_skips, 'step')} with non-finite gradients."
    if own_skips > 0:
        yield f"The script itself skipped {plural(own_skips, 'update')} with non-finite gradients."
    if in_a_row >= 10:
        yield f"The last {in_a_row:,} updates were all skipped."
    if harm and harm.is_confirmed and crash and not crash.numerical:
        yield f"The script later died of {crash.type}, which does not name a non-finite value."
    if inquiry.first.exit_code is None:
        yield "The first run was stopped after the harm."
    for seen in observations:
        if not harm and "numpy_warning" in seen.messages:
            yield f"numpy warned, to no effect on training: {seen.messages['numpy_warning']}."
        if not harm and "loss" in seen.detections and not seen.bad_gradient_updates:
            yield f"The loss was not finite at update {seen.detections['loss'].update:,}, though its gradients were."
        yield from seen.notes
    yield from inquiry.notes


def _remedy(origin: Origin) -> RemedyRecord:
    fault = remedies.fault_of(origin)
    plugins, _ = Registry().everything()
    scenarios = [plugin.name for plugin in plugins if fault and plugin.scenario.illustrates == fault]
    return RemedyRecord(fault=fault, advice=remedies.advice(fault), scenarios=scenarios)


def _reading(number: float | None) -> Reading:
    if number is None or math.isfinite(number):
        return number
    return "nan" if math.isnan(number) else "inf" if number > 0 else "-inf"
