"""Turning a recording of a script's runs into its diagnosis. Nothing but the recording is read."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.leads.lead import Lead
from nanbench.analysis.causes.root_cause import cause_in
from nanbench.analysis.causes.warnings import of_an_alarm
from nanbench.analysis.doubts import doubt_about
from nanbench.analysis.origin import ChosenOrigin, choose_origin, has_device_assert
from nanbench.analysis.recoveries import warnings_of_incidents, with_recoveries_judged
from nanbench.analysis.replays import MARGIN_OF_A_SCRIPT, replay_plans
from nanbench.evidence.causes import EarlyWarning, History, RootCause
from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import SAMPLED, Observation
from nanbench.evidence.outcome import Outcome, count_steps, first_detections, first_harm, judge
from nanbench.evidence.runs import LAST_GOOD, Run
from nanbench.evidence.swallowed import noting
from nanbench.evidence.text import plural, scaler_note
from nanbench.results.diagnosis import Diagnosis, HarmRecord, Health, RemedyRecord, StoredNumber, UpdateRecord
from nanbench.results.recording import Recording
from nanbench.results.records import ErrorRecord

_SHARE_OF_THE_WAY = 0.1
_GEOMETRIC = 1e3
"""A value that has changed by this factor is taken to have grown or shrunk by steps that multiply."""
_MAY_BE_ANOTHER_MODEL = (
    "was saved before the newest optimizer took its first step, so it may be of an earlier stage, seed or trial."
)


def explain(recording: Recording) -> Diagnosis:
    """Returns the diagnosis that follows from a recording."""
    return Analysis(recording).diagnosis()


class Analysis:
    """Judges a recording, chooses its origin, and works out its warnings and its root cause."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._remarks: list[str] = []
        self._first = first = with_recoveries_judged(recording.first_run, recording.poisoned)
        self._chosen: ChosenOrigin | None = None
        if first_harm(first.observations):
            self._chosen = choose_origin(first, recording.replays, recording.trace_from)
            self._outcome, self._shown = judge(self._chosen.run.observations), self._chosen.harmed
        else:
            self._outcome = judge(first.observations)
            self._shown = max(first.observations, key=lambda each: each.own_updates, default=Observation())
        self._warnings = self._find_warnings()
        self._cause: RootCause | None = None
        self.ranking: tuple[Slice, list[Lead]] = Slice(Flow()), []
        """The slice from the harm with its ranked lines, of which there are none unless the run has failed."""
        if self._chosen and self._outcome.is_harmed:
            with noting(self._remarks, "The root cause could not be worked out"):
                self.ranking = self._chosen.ranking()
                self._cause = cause_in(*self.ranking)

    def last_good_moment(self) -> tuple[int, float] | None:
        """Returns the last update and the clock from before things went wrong, if the run has failed."""
        if not (self._shown.harm and self._outcome.is_harmed):
            return None
        update, clock = self._before_the_harm(), self._shown.harm.moment.clock
        origin = self._chosen.origin if self._chosen else None
        if origin and self._was_born_in_a_worker():
            clock = min(clock, origin.clock)
        elif origin and origin.update:
            update = min(update, origin.update - 1)
        drift = self._drift_began()
        return update if drift is None else min(update, drift), clock

    def diagnosis(self) -> Diagnosis:
        recording, first, chosen, outcome, shown = (
            self._recording,
            self._first,
            self._chosen,
            self._outcome,
            self._shown,
        )
        verdict, summary = _verdict(outcome, shown, first)
        failure: dict[str, Any] = {}
        if chosen and verdict == "failed":
            failure = self._failure(chosen)
        elif chosen and has_device_assert(chosen.run.observations):
            summary, failure = f"{summary} {_why_no_origin(chosen)}", {"next_command": self._next_command(chosen)}
        cautions = [chosen.note, chosen.replay_note] if chosen and chosen.origin else []
        notes = dict.fromkeys([*_notes(outcome, verdict, first), *cautions, *self._remarks, *recording.notes])
        detections = {name: at.update for name, at in first_detections([shown]).items()}
        runs = [first, *(replay.run for replay in recording.replays if replay.run)]
        return Diagnosis(
            running=recording.is_running,
            verdict=verdict,
            summary=summary,
            **failure,
            exception=ErrorRecord.of(outcome.crash) if outcome.crash else None,
            warnings=sorted(self._warnings, key=lambda each: each.update),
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
            scaler_skips=count_steps(first.observations, lambda each: each.scaler_skips),
            command=recording.command,
            options=recording.options,
            seed=recording.seed,
            folder=recording.folder,
            saved=recording.saved,
            kept=recording.kept,
            runs=len(runs),
            replay=chosen.result if chosen and chosen.result != "failed" and len(runs) > 1 else None,
            exit_code=first.exit_code,
            interrupted=any(run.was_interrupted for run in runs),
            libraries=shown.versions,
        )

    def _find_warnings(self) -> list[EarlyWarning]:
        """Returns the first warning of each kind about each line, from any process."""
        firsts: dict[object, EarlyWarning] = {}
        for observation in self._first.observations:
            for alarm in observation.alarms:
                with noting(self._remarks, "A value was heading for its limit, and could not be described"):
                    warning = of_an_alarm(alarm)
                    firsts.setdefault(warning.key, warning)
            for warning in observation.warnings:
                firsts.setdefault(warning.key, warning)
        warnings = list(firsts.values())
        with noting(self._remarks, "The incidents that it recovered from could not be described"):
            warnings += warnings_of_incidents(self._first)
        return warnings

    def _failure(self, chosen: ChosenOrigin) -> dict[str, Any]:
        """Returns the fields that only a failed run has."""
        shown, cause, resume = self._shown, self._cause, self._recording.resume_from
        harm = shown.harm
        assert harm
        fields: dict[str, Any] = {
            "harm": HarmRecord(
                kind=harm.kind, update=harm.moment.update, process=shown.process, rank=shown.rank, tensors=harm.tensors
            ),
            "root_cause": cause,
            "origin": chosen.origin,
            "found_by": chosen.found_by,
            "why_no_origin": "" if chosen.origin else _why_no_origin(chosen),
            "suspects": chosen.suspects,
            "next_command": self._next_command(chosen),
            "drift_began": self._drift_began(),
            "edits": self._recording.edits,
            "made": self._recording.made,
            "updates_to_harm": self._updates_to_harm(harm.moment.update),
        }
        if cause:
            scenarios = [each.scenario for each in self._recording.scenarios if each.shows(cause)]
            advice = f"{cause.explanation} {cause.edit}"
            fields["remedy"] = RemedyRecord(fault=cause.fault, advice=advice, scenarios=scenarios)
        if resume:
            fields |= {"resume_from": resume.path, "resume_update": resume.update}
            if resume.update and resume.clock < shown.newest_began:
                self._remarks.append(f"{Path(resume.path).name} {_MAY_BE_ANOTHER_MODEL}")
        return fields

    def _updates_to_harm(self, own: int) -> int:
        """Returns about how many updates all the processes had taken, when the harmed one had taken this many."""
        in_all, by_the_harmed = self._outcome.updates, self._shown.own_updates
        return max(own, own * in_all // by_the_harmed if by_the_harmed else in_all)

    def _next_command(self, chosen: ChosenOrigin) -> str:
        """Returns the command that traces from the first window that has not been tried, if that could help."""
        recording = self._recording
        could_help = chosen.result != "untraceable" if chosen.replay else not chosen.is_final
        if chosen.origin or self._first.is_running or not could_help:
            return ""
        starts = (plan.traced_from for plan in replay_plans(self._first.observations, MARGIN_OF_A_SCRIPT))
        start = next((start for start in starts if start < (recording.trace_from or math.inf)), None)
        if start is None:
            return ""
        options = ["--single-pass"] if start == 1 else ["--trace-from", str(start)]
        if "--stop" in recording.options:
            options.append("--stop")
        return shlex.join(["nanbench", "diagnose", "--seed", str(recording.seed), *options, "--", *recording.command])

    def _before_the_harm(self) -> int:
        harm = self._shown.harm
        assert harm
        return harm.rollout_start if harm.kind in SAMPLED else harm.moment.update - 1

    def _drift_began(self) -> int | None:
        """Returns the last update at which a value that drifted towards the harm was still normal, if one did."""
        recovered_at = max((each.update for each in self._warnings if each.kind == "recovered"), default=0)
        warned = (each.history for each in self._warnings if each.kind == "headroom" and each.update > recovered_at)
        history = self._cause.history if self._cause else next(warned, None)
        update = last_update_before_the_drift(history) if history else None
        return update if update is not None and update < self._before_the_harm() else None

    def _was_born_in_a_worker(self) -> bool:
        """Whether the origin is in a process that takes no updates, and so has no count of them to date it by."""
        chosen = self._chosen
        assert chosen and chosen.origin
        workers = (each for each in (*chosen.run.observations, *chosen.repeated) if not each.own_updates)
        return any(export.clock == chosen.origin.clock for each in workers for export in each.exported)


def _why_no_origin(chosen: ChosenOrigin) -> str:
    sentences, replay = [chosen.note, chosen.replay_note], chosen.replay
    if replay and replay.run and chosen.result == "diverged":
        crash = judge(replay.run.observations).crash
        why = (
            "It may have resumed from the first run's checkpoint, or depend on the clock, threads or the GPU's kernels"
        )
        if crash and not crash.is_harm:
            why = f"It raised {crash.first_line}"
        sentences = [chosen.note, f"The second run diverged from the first: {chosen.replay_note}. {why}."]
    if replay and chosen.result != "untraceable":
        sentences.append(replay.refused)
    return " ".join(filter(None, sentences))


def _verdict(outcome: Outcome, shown: Observation, run: Run) -> tuple[Health, str]:
    if outcome.is_harmed and shown.harm and shown.harm.kind == "crash" and outcome.updates and not shown.own_updates:
        # An environment's process or a pool's parent has no count of its own to date it by.
        return "failed", f"A non-finite value stopped the run, which took {plural(outcome.updates, 'update')} in all."
    if outcome.is_harmed and shown.harm and shown.harm.kind == "crash" and not shown.landmarks:
        # It may have trained for long by torch.autograd.grad(), which is not counted.
        return "failed", "A non-finite value stopped the run, in which no backward() or optimizer step had been seen."
    if outcome.is_harmed and shown.harm and shown.harm.kind == "other_weights" and not outcome.updates:
        names = ", ".join(shown.harm.tensors)
        return "failed", f"The script saved non-finite weights ({names}), which it trains with no backward()."
    if outcome.is_harmed:
        return (
            "failed",
            f"{shown.harm}{'' if shown.rank is None else f', on rank {shown.rank}'}. {shown.relapse}".strip(),
        )
    if outcome.harm and outcome.harm.kind == "device_assert":
        return "inconclusive", f"{outcome.harm}. NaN in a sampler does that, and so does an index that is out of range."
    if outcome.harm:
        return "inconclusive", f"{outcome.harm.tensors[0]} became non-finite and stayed so. It may be a normaliser."
    is_blind = any(observation.is_blind or observation.unwatched for observation in run.observations)
    harm = "lasting harm" if any(observation.incidents for observation in run.observations) else "harm"
    so_far = f"No non-finite value did {harm} in {plural(outcome.updates, 'update')}."
    so_far = "" if is_blind or not outcome.updates else so_far
    if run.is_running:
        return "inconclusive", f"The script is still running. {so_far}".strip()
    if doubt := "The run was interrupted." if run.was_interrupted else doubt_about(outcome, run):
        return "inconclusive", f"{doubt} {so_far}".strip()
    return "healthy", so_far


def _notes(outcome: Outcome, verdict: Health, first: Run) -> Iterator[str]:
    observations, crash = first.observations, outcome.crash
    in_a_row = max((observation.skips_in_a_row for observation in observations), default=0)
    if skips := count_steps(observations, lambda each: each.scaler_skips):
        yield scaler_note(skips)
    if skips := count_steps(observations, _skipped_for_their_gradients):
        yield f"The script itself skipped {plural(skips, 'update')} with non-finite gradients."
    for guard in dict.fromkeys(guard for each in observations for guard in each.held_back):
        held = count_steps(observations, lambda each, guard=guard: each.held_back.get(guard, 0))  # type: ignore[misc]
        yield f"The guard at {guard} was seen to hold back {plural(held, 'update')} with a non-finite value."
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
            and not (observation.incidents or observation.held_back)
            and "loss" in detections
            and "gradients" not in detections
        ):
            yield f"The loss was not finite at update {detections['loss'].update:,}, but every gradient seen was."
        yield from (*observation.notes, observation.unwatched)


def _skipped_for_their_gradients(observation: Observation) -> int:
    return max(0, observation.skipped_updates - observation.scaler_skips - sum(observation.held_back.values()))


def last_update_before_the_drift(history: History) -> int:
    """Returns the update of the last sample at which the value had gone less than a tenth of its way."""
    values = [value for _, value in history.points]
    sizes = [max(abs(value), 1e-300) for value in values]
    if sizes[-1] > _GEOMETRIC * max(sizes[0], 1.0):
        values = [math.log(max(size, 1.0)) for size in sizes]
    elif sizes[-1] * _GEOMETRIC < sizes[0]:
        values = list(map(math.log, sizes))
    way = values[-1] - values[0]
    normal = (
        at
        for (at, _), value in zip(history.points, values, strict=True)
        if (value - values[0]) * way <= _SHARE_OF_THE_WAY * way**2
    )
    return max(normal)


def _stored_number(number: float | None) -> StoredNumber:
    if number is None or math.isfinite(number):
        return number
    return "nan" if math.isnan(number) else "inf" if number > 0 else "-inf"
