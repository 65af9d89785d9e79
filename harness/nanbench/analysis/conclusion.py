"""Turning what a script's runs showed into its diagnosis."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nanbench.analysis.doubts import doubt_about
from nanbench.analysis.origin import OriginEvidence, SearchResult, has_device_assert, root_cause_of
from nanbench.analysis.recoveries import warnings_of_incidents
from nanbench.diagnose.options import Options
from nanbench.diagnose.own_checkpoints import kept_files, last_update_before_the_drift, newest_good
from nanbench.evidence.causes import EarlyWarning, RootCause
from nanbench.evidence.observation import Harm, Observation
from nanbench.evidence.origin import Origin
from nanbench.evidence.outcome import Outcome, count_steps, first_detections, judge
from nanbench.plugin.registry import Registry
from nanbench.probe.agent.shared_folder import LAST_GOOD, SavedCheckpoint
from nanbench.process.script_run import ScriptRun
from nanbench.report.wording import plural, scaler_note
from nanbench.results.diagnosis import Diagnosis, HarmRecord, Health, RemedyRecord, StoredNumber, UpdateRecord
from nanbench.results.records import ErrorRecord

_MAY_BE_ANOTHER_MODEL = (
    "was saved before the newest optimizer took its first step, so it may be of an earlier stage, seed or trial."
)


def conclude(options: Options, runs: list[ScriptRun], evidence: OriginEvidence | None, saved: list[str]) -> Diagnosis:
    first, search = runs[0], evidence.search if evidence else None
    observations = search.first_run if search else first.observations
    outcome = judge(observations)
    shown = _most_telling(observations, outcome, evidence)
    verdict, summary = _verdict(outcome, shown, runs)
    detections = {name: at.update for name, at in first_detections([shown]).items()}
    failure: dict[str, Any] = {}
    remarks: list[str] = []
    warnings = list({each.key: each for o in reversed(first.observations) for each in o.warnings}.values())
    with _noting(remarks, "The incidents that it recovered from could not be described"):
        warnings += warnings_of_incidents(first)
    if shown.harm and evidence and search and verdict == "failed":
        harm, cause, remedy = shown.harm, None, None
        with _noting(remarks, "The root cause could not be worked out"):
            # What the first run measured stands, whatever came of a second.
            traced = root_cause_of(search) if len(runs) > 1 and search.has_repeated else None
            earlier = replace(search, measured=first.redone_flows(shown.process))
            cause = traced or root_cause_of(earlier if len(runs) == 1 else replace(earlier, traced_run=()))
            remedy = _remedy(cause) if cause else None
        failure = {
            "harm": HarmRecord(
                kind=harm.kind, update=harm.moment.update, process=shown.process, rank=shown.rank, tensors=harm.tensors
            ),
            "root_cause": cause,
            "origin": search.origin,
            "found_by": evidence.found_by,
            "suspects": evidence.suspects,
            "next_command": evidence.next_command,
            "remedy": remedy,
        }
        with _noting(remarks, "The script's checkpoints could not be judged"):
            drift, found = _where_to_resume(first, harm, search, cause, warnings)
            failure["drift_began"] = drift
            if found:
                failure |= {"resume_from": str(found[0]), "resume_update": found[1].update}
                if found[1].update and found[1].clock < shown.newest_began:
                    remarks.append(f"{found[0].name} {_MAY_BE_ANOTHER_MODEL}")
    elif evidence and search and has_device_assert(observations):
        summary, failure = f"{summary} {search.note}", {"next_command": evidence.next_command}
    notes = dict.fromkeys([*_notes(outcome, verdict, first, search), *remarks])
    return Diagnosis(
        verdict=verdict,
        summary=summary,
        **failure,
        why_no_origin=search.note if outcome.is_harmed and search and not search.origin else "",
        exception=ErrorRecord.of(outcome.crash) if outcome.crash else None,
        warnings=sorted(warnings, key=lambda each: each.update),
        notes=[note for note in notes if note and note not in summary],
        detections=detections,
        detection_order=list(detections),
        recent_updates=[
            UpdateRecord(update=row.update, **{k: _stored_number(v) for k, v in vars(row).items() if k != "update"})
            for row in shown.recent
        ],
        gradient_norms=shown.curves["gradient_norm"].points if "gradient_norm" in shown.curves else [],
        weight_norms=[(update, norm) for update, norm in shown.landmarks.items() if update and math.isfinite(norm)],
        updates=outcome.updates,
        scaler_skips=count_steps(observations, lambda each: each.scaler_skips),
        command=list(options.command),
        options=options.flags,
        seed=options.seed,
        saved=saved,
        kept=list(map(str, kept_files(first))),
        runs=len(runs),
        replay=search.result if search and search.result != "failed" and len(runs) > 1 else None,
        exit_code=first.exit_code,
        interrupted=any(run.was_interrupted for run in runs),
        libraries=next((r.versions for r in first.reports if r.observation.process == shown.process), {}),
    )


@contextlib.contextmanager
def _noting(notes: list[str], what: str) -> Iterator[None]:
    """Turn a fault of nanbench's own into a note, so that it costs only its part of the diagnosis."""
    try:
        yield
    except Exception as fault:
        notes.append(f"{what} ({type(fault).__name__}: {fault})."[:300])


def _where_to_resume(
    run: ScriptRun, harm: Harm, search: SearchResult, cause: RootCause | None, warnings: list[EarlyWarning]
) -> tuple[int | None, tuple[Path, SavedCheckpoint] | None]:
    """Returns the update after which a drift began, and the newest checkpoint from before things went wrong."""
    recovered_at = max((each.update for each in warnings if each.kind == "recovered"), default=0)
    warned = (each.history for each in warnings if each.kind == "headroom" and each.update > recovered_at)
    history = cause.history if cause else next(warned, None)
    drift = last_update_before_the_drift(history) if history else None
    ends = [harm.rollout_start if harm.kind == "normaliser" else harm.moment.update - 1]
    origin, clock = search.origin, harm.moment.clock
    if origin and _was_born_in_a_worker(origin, search):
        clock = min(clock, origin.clock)
    elif origin and origin.update:
        ends.append(origin.update - 1)
    found = newest_good(run, min(ends if drift is None else [*ends, drift]), clock)
    return drift if drift is not None and drift < ends[0] else None, found


def _was_born_in_a_worker(origin: Origin, search: SearchResult) -> bool:
    """Whether it was made in a process that takes no updates, and so has no count of them to date it by."""
    workers = (each for each in (*search.first_run, *search.traced_run) if not each.own_updates)
    return any(export.clock == origin.clock for each in workers for export in each.exported)


def _most_telling(
    observations: Sequence[Observation], outcome: Outcome, evidence: OriginEvidence | None
) -> Observation:
    """Returns the process to describe: the one that was harmed first, or else the one that trained most."""
    harmed = next((each for each in observations if outcome.harm and each.harm is outcome.harm), None)
    if harmed is None or harmed.harm is None:
        return max(observations, key=lambda each: each.own_updates, default=Observation())
    if harmed.rank is None:
        return harmed
    # Ranks share their gradients and so are harmed together. The one to name is where the value came from.
    update = harmed.harm.moment.update
    ranks = [each for each in observations if each.rank is not None and each.harm and each.harm.moment.update == update]
    origin, traced = (evidence.search.origin, evidence.search.traced_run) if evidence else (None, ())
    sources = {each.process for each in traced if origin and each.harm and each.harm.origin is origin}
    sources |= {evidence.process} if evidence and evidence.process else set()
    return max(ranks, key=lambda each: (each.process in sources, _loss_was_bad(each, update), each is harmed))


def _loss_was_bad(observation: Observation, by_update: int) -> bool:
    return "loss" in observation.detections and observation.detections["loss"].update <= by_update


def _verdict(outcome: Outcome, shown: Observation, runs: list[ScriptRun]) -> tuple[Health, str]:
    if outcome.is_harmed and shown.harm and shown.harm.kind == "crash" and outcome.updates and not shown.own_updates:
        # An environment's process or a pool's parent has no count of its own to date it by.
        return "failed", f"A non-finite value stopped the run, which took {plural(outcome.updates, 'update')} in all."
    if outcome.is_harmed and shown.harm and shown.harm.kind == "crash" and not shown.landmarks:
        # It may have trained for long by torch.autograd.grad(), which is not counted.
        return "failed", "A non-finite value stopped the run, in which no backward() or optimizer step had been seen."
    if outcome.is_harmed:
        return (
            "failed",
            f"{shown.harm}{'' if shown.rank is None else f', on rank {shown.rank}'}. {shown.relapse}".strip(),
        )
    if outcome.harm and outcome.harm.kind == "device_assert":
        return "inconclusive", f"{outcome.harm}. NaN in a sampler does that, and so does an index that is out of range."
    if outcome.harm:
        return "inconclusive", f"{outcome.harm.tensors[0]} became non-finite and stayed so. It may be a normaliser."
    is_blind = any(observation.is_blind or observation.unwatched for observation in runs[0].observations)
    harm = "lasting harm" if any(observation.incidents for observation in runs[0].observations) else "harm"
    so_far = f"No non-finite value did {harm} in {plural(outcome.updates, 'update')}."
    so_far = "" if is_blind or not outcome.updates else so_far
    if runs[0].is_running:
        return "inconclusive", f"The script is still running. {so_far}".strip()
    if doubt := "The run was interrupted." if runs[0].was_interrupted else doubt_about(outcome, runs[0]):
        return "inconclusive", f"{doubt} {so_far}".strip()
    return "healthy", so_far


def _notes(outcome: Outcome, verdict: Health, first: ScriptRun, search: SearchResult | None) -> Iterator[str]:
    observations, crash = first.observations, outcome.crash
    in_a_row = max((observation.skips_in_a_row for observation in observations), default=0)
    if skips := count_steps(observations, lambda each: each.scaler_skips):
        yield scaler_note(skips)
    if skips := count_steps(observations, lambda each: max(0, each.skipped_updates - each.scaler_skips)):
        yield f"The script itself skipped {plural(skips, 'update')} with non-finite gradients."
    if in_a_row >= 10:
        yield f"An optimizer's last {in_a_row:,} updates were all skipped."
    if outcome.is_harmed and crash and not crash.is_harm:
        yield f"The script also died of {crash.first_line}."
    if first.exit_code is None and not first.is_running:
        yield "The run was stopped at the harm, as --stop asks."
    yield from (note for each in first.searches_of_the_harm for note in each.notes)
    saver = next((each for each in reversed(first.searches) if each.has_last_good), None)
    if outcome.is_harmed and saver and saver not in first.searches_of_the_harm:
        yield f"{LAST_GOOD} is not from this harm, but from another that the run recovered from."
    for left in first.leftovers:
        if verdict != "inconclusive":
            yield f"The command ended while its {left.description} was still running."
    for observation in observations:
        detections = observation.detections
        if not (outcome.harm or observation.incidents) and "numpy_warning" in observation.messages:
            yield f"numpy warned, with no harm seen to follow: {observation.messages['numpy_warning']}."
        if (
            verdict == "healthy"
            and not observation.incidents
            and "loss" in detections
            and "gradients" not in detections
        ):
            yield f"The loss was not finite at update {detections['loss'].update:,}, but every gradient seen was."
        yield from (*observation.notes, observation.unwatched)
    if search and search.origin and search.note:
        yield search.note


def _remedy(cause: RootCause) -> RemedyRecord:
    plugins, broken = Registry().everything()
    # One that lacks only an extra is still worth reading.
    known = {each.name: each.scenario for each in plugins} | {
        each.name: each.scenario for each in broken if each.scenario
    }
    scenarios = [name for name, scenario in known.items() if cause.fault and scenario.illustrates == cause.fault]
    return RemedyRecord(fault=cause.fault, advice=f"{cause.explanation} {cause.edit}", scenarios=scenarios)


def _stored_number(number: float | None) -> StoredNumber:
    if number is None or math.isfinite(number):
        return number
    return "nan" if math.isnan(number) else "inf" if number > 0 else "-inf"
