"""Turning what a trial's processes saw into its record."""

import math
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Any, Literal

from nanbench.analysis.causes.warnings import of_an_alarm
from nanbench.analysis.origin import ChosenOrigin
from nanbench.analysis.precedent import precedent_of
from nanbench.analysis.replays import Observations
from nanbench.bench.following import followed_record
from nanbench.bench.job import Aborted, CommandReport, Job, JobResult
from nanbench.evidence.observation import SAMPLED, Crash, Curve, Moment, Observation
from nanbench.evidence.outcome import POISON_DETECTORS, Outcome, first_detections, first_skipped, judge
from nanbench.evidence.trial import TrialReport
from nanbench.plugin.terms import BASELINE
from nanbench.probe.detectors.catalogue import ANOMALY_DETECTOR, DETECTORS
from nanbench.results.records import (
    ErrorRecord,
    Place,
    ReplayRecord,
    ScenarioRecord,
    ScoreRecord,
    Status,
    TimeToNan,
    Tool,
    TrialRecord,
)
from nanbench.results.scores import summarise

_NAN_DETECTORS = ("gradients", *POISON_DETECTORS)
_LARGEST_FLOAT32 = 3.4028235e38
_FEWEST_BAD_SCORES = 3


def record_of(scenario: ScenarioRecord, job: Job, result: JobResult, chosen: ChosenOrigin | None = None) -> TrialRecord:
    """Make a trial's record from its first run, and from its origin if that was sought."""
    key: dict[str, Any] = {
        "scenario": scenario.name,
        "variant": job.variant,
        "device": job.device,
        "seed": job.seed,
    }
    if isinstance(result, Aborted):
        log = ErrorRecord(type="output", message=result.reason, traceback=result.log, place=result.place)
        return TrialRecord(**key, status=result.status, reason=result.reason, exception=log if result.log else None)
    observations = result.observations
    budget = result.spent_budget if isinstance(result, CommandReport) else scenario.budget
    outcome = judge(observations, budget, result.updates)
    fired, crash = _within_budget(outcome, budget or math.inf), outcome.crash
    # GradScaler finds its scale by overflowing, so those gradients say nothing about the fault or the fix.
    is_scaled = scenario.command is not None and _only_the_scaler_skipped(observations)
    status, reason = (
        _command_status(outcome, job, is_scaled and "loss" not in fired) if scenario.command else _status(outcome)
    )
    time_to_nan = _time_to_nan(result, outcome, fired, is_scaled) if status in ("failed", "contained") else None
    failed_at = time_to_nan.updates if time_to_nan and status == "failed" else math.inf
    scores = _scores(result, failed_at) if scenario.learned_score is None or scenario.command else None
    # Only the steps of Gymnasium's environments can be checked in a command.
    detectors = [name for name in scenario.detectors if name != "env_io" or result.env_steps or not scenario.command]
    variant = next(variant for variant in scenario.variants if variant.name == job.variant)
    peak = max((each.hazard_peak for each in observations if each.hazard_peak is not None), default=None)
    limit = scenario.hazard.limit if scenario.hazard and not variant.hazard_is_harmless else math.inf
    firsts = {name: each for each in observations for name, at in each.detections.items() if fired.get(name) is at}
    pattern = firsts["gradients"].gradient_pattern if "gradients" in firsts else {}
    record = TrialRecord(
        **key,
        status=status,
        reason=reason,
        score=scores.last if scores and not result.has_final_score else result.score,
        scores=scores,
        time_to_nan=time_to_nan,
        refused=status == "failed" and outcome.harm is not None and outcome.harm.kind == "refused",
        detections={name: moment.update for name, moment in fired.items()}
        | {name: None for name in detectors if name not in fired},
        exception=ErrorRecord.of(crash, is_whole=status == "error") if crash else None,
        messages=_messages(firsts, scenario.own_detectors),
        numpy_warning=firsts["numpy_warning"].numpy_warning if "numpy_warning" in firsts else "",
        updates=result.updates,
        env_steps=result.env_steps,
        seconds=round(result.seconds, 3),
        held_back_updates=sum(sum(observation.held_back.values()) for observation in observations),
        bad_gradient_updates=sum(observation.bad_gradient_updates for observation in observations),
        gradient_pattern={name: _norm(norm) for name, norm in pattern.items()},
        hazard_peak=None if peak is None else _short(_finite32(peak)),
        passed_hazard_limit=peak is not None and peak > limit,
        curves=_curves(result),
        facts=result.facts,
        weights_digest=result.weights_digest,
        followed=followed_record(job.precedent, observations) if job.precedent else None,
        likely_score=result.likely_score if isinstance(result, CommandReport) else "",
        bad_score_at=_bad_score_at(result),
        has_moved=max((each.has_moved for each in observations if each.has_moved is not None), default=None),
        learning_rates=list(filter(math.isfinite, next(filter(None, (o.learning_rates for o in observations)), []))),
    )
    if status == "failed" and job.variant == BASELINE:
        named = {"named_lines": _named_lines(crash, observations, chosen.repeated if chosen else ())}
        record = record.model_copy(update=_traced(record, chosen) | named)
    order = [name for name, update in record.detections.items() if update is not None]
    return record.model_copy(update={"detection_order": order})


def _messages(firsts: dict[str, Observation], own_detectors: Collection[str]) -> dict[str, str]:
    """Returns what each detector said, given the process in which it fired first."""
    messages = {name: first.messages[name] for name, first in firsts.items() if name in first.messages}
    if "headroom" in firsts and "headroom" not in own_detectors:
        messages["headroom"] = of_an_alarm(firsts["headroom"].alarms[0]).message
    return messages


def _only_the_scaler_skipped(observations: Observations) -> bool:
    by_scaler = sum(each.scaler_skips for each in observations)
    return by_scaler > 0 and by_scaler >= sum(each.skipped_updates for each in observations)


def _scores(report: TrialReport, failed_at: float) -> ScoreRecord | None:
    readings = sorted(report.readings, key=lambda reading: reading[0])
    return summarise([_finite32(value) for update, value in readings if update < failed_at and math.isfinite(value)])


def _bad_score_at(report: TrialReport) -> int | None:
    """Returns the update at which the score turned non-finite, if it did."""
    readings = sorted(report.readings, key=lambda reading: reading[0])
    if isinstance(report, CommandReport) and report.has_episodes:
        return next((update for update, value in readings if not math.isfinite(value)), None)
    # A script's mean is also NaN whenever no episode has ended, so only one that stays so counts.
    bad = list(takewhile(lambda reading: not math.isfinite(reading[1]), reversed(readings)))
    return bad[-1][0] if max(_FEWEST_BAD_SCORES, len(readings) / 10) <= len(bad) < len(readings) else None


def _within_budget(outcome: Outcome, budget: float) -> dict[str, Moment]:
    """Returns the detections to record. Past the budget, those are the scenario's own and a failure's aftermath."""
    keeps_all = outcome.kind == "failed"
    return {
        name: at for name, at in outcome.detections.items() if keeps_all or at.update <= budget or name not in DETECTORS
    }


def _status(outcome: Outcome) -> tuple[Status, str | None]:
    """Returns the status, and the reason for an unusable one. Hidden harm is `contained`, which makes a fix a mask."""
    if outcome.kind == "failed":
        return "failed", None
    if outcome.crash:
        return "error", outcome.crash.on_one_line
    if outcome.harm and outcome.harm.kind == "device_assert":
        return "error", str(outcome.harm)
    if outcome.harm and outcome.kind == "suspect":
        return "error", f"{outcome.harm.tensors[0]} became non-finite too late to tell if it is a normaliser"
    if outcome.gap:
        return "error", outcome.gap
    return "survived" if outcome.kind == "clean" else "contained", None


def _command_status(outcome: Outcome, job: Job, has_only_scaled: bool) -> tuple[Status, str | None]:
    """Returns the status of a command's trial, which agrees with what `diagnose` has told its owner."""
    if job.variant == BASELINE and outcome.is_harmed:
        return "failed", None
    return ("survived", None) if has_only_scaled and outcome.kind == "guarded" else _status(outcome)


def _traced(record: TrialRecord, chosen: ChosenOrigin | None) -> dict[str, Any]:
    """Returns the fields that a failed baseline's replay adds."""
    if chosen is None:
        note = "The run stopped itself before the value reached a gradient or an exception."
        return {"replay": ReplayRecord(outcome="untraceable", traced_from=0, note=note)}
    note, traced_from = (chosen.replay_note, chosen.replay.traced_from) if chosen.replay else (chosen.note, 0)
    if chosen.result == "diverged":
        note = f"The replay diverged: {note}."
    cause = chosen.root_cause()
    fields = {
        "root_cause": cause,
        "precedent": precedent_of(chosen, cause),
        "origin": chosen.origin,
        "replay": ReplayRecord(outcome=chosen.result, traced_from=traced_from, note=note),
    }
    return fields | _anomaly_detection(record, chosen.repeated) if chosen.repeated else fields


def _named_lines(crash: Crash | None, first_run: Observations, replay: Observations) -> dict[Tool, list[Place]]:
    """Returns the lines that a person would be shown without nanbench, less those inside torch and numpy."""
    warned = sorted((origin for each in first_run for origin in each.warned), key=lambda origin: origin.clock)
    named: dict[Tool, list[Place]] = {
        "traceback": crash.places if crash else [],
        "numpy_warning": list(dict.fromkeys(origin.innermost_place for origin in warned)),
    }
    if replay:
        first = first_detections(replay).get(ANOMALY_DETECTOR)
        fired = (each for each in replay if first and each.detections.get(ANOMALY_DETECTOR) is first)
        named["detect_anomaly"] = next((each.anomaly_places for each in fired), [])
    return named


def _anomaly_detection(record: TrialRecord, replay: Observations) -> dict[str, Any]:
    """Place detect_anomaly among the first run's detections, where the replay saw it fire."""
    replayed = first_detections(replay)
    if ANOMALY_DETECTOR not in replayed:
        return {"detections": record.detections | {ANOMALY_DETECTOR: None}}
    order = list(replayed)
    earlier = [name for name in record.detections if name in order[: order.index(ANOMALY_DETECTOR)]]
    detections = {name: record.detections[name] for name in earlier}
    detections[ANOMALY_DETECTOR] = replayed[ANOMALY_DETECTOR].update
    observation = next(s for s in replay if s.detections.get(ANOMALY_DETECTOR) is replayed[ANOMALY_DETECTOR])
    messages = record.messages | {ANOMALY_DETECTOR: observation.messages[ANOMALY_DETECTOR]}
    return {"detections": detections | record.detections, "messages": messages}


def _time_to_nan(report: TrialReport, outcome: Outcome, fired: dict[str, Moment], is_scaled: bool) -> TimeToNan:
    moment = next((at for name, at in fired.items() if name in _NAN_DETECTORS), None)
    harm = outcome.harm
    is_unmarked = harm and (harm.kind in SAMPLED or (harm.kind == "zeroed" and moment is None))
    if harm and (is_unmarked or is_scaled):
        moment = harm.moment
    if (moment := moment or first_skipped(report.observations, fired)) is None:
        return TimeToNan(updates=report.updates + 1, env_steps=report.env_steps, seconds=round(report.seconds, 3))
    return TimeToNan(updates=moment.update, env_steps=moment.env_steps, seconds=round(moment.seconds, 3))


def _curves(report: TrialReport) -> dict[str, list[tuple[int, float]]]:
    by_process = [observation.curves for observation in report.observations]
    names = dict.fromkeys(name for curves in by_process for name in curves)
    return {name: _merged(curves[name] for curves in by_process if name in curves) for name in names}


def _merged(curves: Iterable[Curve]) -> list[tuple[int, float]]:
    merged = Curve()
    for update, value in sorted(point for curve in curves for point in curve.points):
        merged.add(update, value)
    return [(update, _short(value)) for update, value in merged.points]


def _norm(norm: float) -> float | Literal["nan", "inf"]:
    return "nan" if math.isnan(norm) else "inf" if math.isinf(norm) else _short(norm)


def _finite32(number: float) -> float:
    return max(-_LARGEST_FLOAT32, min(number, _LARGEST_FLOAT32))


def _short(number: float) -> float:
    return float(f"{max(-1e308, min(number, 1e308)):.4g}")  # the very largest float would round to infinity
