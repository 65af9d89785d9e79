"""From what the runs showed to a verdict."""

from __future__ import annotations

import math
import signal
from collections.abc import Iterator
from typing import Any

from nanbench.diagnose import remedies
from nanbench.diagnose.investigation import Options
from nanbench.diagnose.script_run import ScriptRun
from nanbench.probe.data.observation import Observation
from nanbench.probe.data.origin import Origin
from nanbench.probe.data.outcome import Outcome, first_detections, judge
from nanbench.registry import Registry
from nanbench.replay import Search
from nanbench.report.wording import plural
from nanbench.results.diagnosis import Diagnosis, HarmRecord, Health, RemedyRecord, StoredNumber, UpdateRecord
from nanbench.results.records import ErrorRecord


def conclude(options: Options, runs: list[ScriptRun], search: Search | None) -> Diagnosis:
    first = runs[0]
    observations = search.first_run if search else first.observations
    outcome = judge(observations)
    harm, crash = outcome.harm, outcome.crash
    busiest = max(observations, key=lambda observation: observation.own_updates, default=Observation())
    shown = next((observation for observation in observations if harm and observation.harm is harm), busiest)
    verdict, summary = _verdict(outcome, runs)
    detections = {name: at.update for name, at in first_detections([shown]).items()}
    failure: dict[str, Any] = {}
    if harm and search and verdict == "failed":
        failure = {
            "harm": HarmRecord(kind=harm.kind, update=harm.moment.update, process=shown.process, tensors=harm.tensors),
            "origin": search.origin,
            "remedy": _remedy(search.origin) if search.origin else None,
        }
    return Diagnosis(
        verdict=verdict,
        summary=summary,
        **failure,
        why_no_origin=_why_no_origin(search) if harm and search and not search.origin else "",
        exception=ErrorRecord(type=crash.type, message=crash.message, traceback=crash.traceback) if crash else None,
        notes=list(dict.fromkeys(_notes(outcome, first, search))),
        detections=detections,
        detection_order=list(detections),
        recent_updates=[
            UpdateRecord(update=row.update, **{k: _stored_number(v) for k, v in vars(row).items() if k != "update"})
            for row in shown.recent
        ],
        gradient_norms=shown.curves["gradient_norm"].points if "gradient_norm" in shown.curves else [],
        updates=outcome.updates,
        scaler_skips=sum(observation.scaler_skips for observation in observations),
        command=list(options.command),
        options=options.flags,
        seed=options.seed,
        runs=len(runs),
        replay=search.result if search and search.result != "failed" and len(runs) > 1 else None,
        exit_code=first.exit_code,
        interrupted=runs[-1].was_interrupted,
        libraries=next(
            (report.versions for report in first.reports if report.observation.process == shown.process), {}
        ),
    )


def _verdict(outcome: Outcome, runs: list[ScriptRun]) -> tuple[Health, str]:
    first, harm, crash, updates = runs[0], outcome.harm, outcome.crash, outcome.updates
    so_far = f"No non-finite value did harm in {plural(updates, 'update')}."
    if outcome.is_harmed:
        return "failed", f"{harm}."
    if harm:
        return "inconclusive", f"{harm.tensors[0]} became non-finite and stayed so. It may be a normaliser."
    if runs[-1].was_interrupted:
        return "inconclusive", f"The run was interrupted. {so_far}"
    if crash:
        error = f"{crash.type}: {crash.message.partition(chr(10))[0]}".rstrip(".: ")
        return "inconclusive", f"The script died of something other than a non-finite value: {error}. {so_far}"
    if code := first.exit_code:
        how = f"was killed by {signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exited with code {code}"
        return "inconclusive", f"The script {how}. {so_far}"
    if not first.reports:
        return "inconclusive", "Nothing was watched. The command must start Python 3.10 or later, without -I, -E or -S."
    if outcome.gap:
        return "inconclusive", outcome.gap
    if not updates:
        return (
            "inconclusive",
            "The script ended without a torch backward() or optimizer step, so there was nothing to judge.",
        )
    return "healthy", so_far


def _why_no_origin(search: Search) -> str:
    if search.result != "diverged":
        return search.note
    crash = judge(search.traced_run).crash
    why = "It may have resumed from the first run's checkpoint, or depend on the clock, threads or the GPU's kernels"
    if crash and not crash.numerical:
        why = f"It raised {crash.type}: {crash.message.partition(chr(10))[0]}"
    return (
        f"The second run diverged from the first: {search.note}. {why}. Try --single-pass, which traces the only run."
    )


def _notes(outcome: Outcome, first: ScriptRun, search: Search | None) -> Iterator[str]:
    observations, harm, crash = first.observations, outcome.harm, outcome.crash
    scaler_skips = sum(observation.scaler_skips for observation in observations)
    own_skips = sum(observation.skipped_updates for observation in observations) - scaler_skips
    in_a_row = max((observation.skips_in_a_row for observation in observations), default=0)
    if scaler_skips:
        yield f"GradScaler skipped {plural(scaler_skips, 'step')} with non-finite gradients."
    if own_skips > 0:
        yield f"The script itself skipped {plural(own_skips, 'update')} with non-finite gradients."
    if in_a_row >= 10:
        yield f"The last {in_a_row:,} updates were all skipped."
    if harm and harm.is_confirmed and crash and not crash.numerical:
        yield f"The script later died of {crash.type}, which does not name a non-finite value."
    if first.exit_code is None:
        yield "The first run was stopped after the harm."
    for observation in observations:
        if not harm and "numpy_warning" in observation.messages:
            yield f"numpy warned, to no effect on training: {observation.messages['numpy_warning']}."
        if not harm and "loss" in observation.detections and not observation.bad_gradient_updates:
            update = observation.detections["loss"].update
            yield f"The loss was not finite at update {update:,}, though its gradients were."
        yield from observation.notes
    if search and search.origin and search.note:
        yield search.note


def _remedy(origin: Origin) -> RemedyRecord:
    fault = remedies.fault_of(origin)
    plugins, _ = Registry().everything()
    scenarios = [plugin.name for plugin in plugins if fault and plugin.scenario.illustrates == fault]
    return RemedyRecord(fault=fault, advice=remedies.advice(fault), scenarios=scenarios)


def _stored_number(number: float | None) -> StoredNumber:
    if number is None or math.isfinite(number):
        return number
    return "nan" if math.isnan(number) else "inf" if number > 0 else "-inf"
