"""Turning what a trial's processes saw into its record."""

import math
from collections.abc import Iterable
from typing import Any, Literal

from nanbench.probe.attempt import POISON_DETECTORS, Report
from nanbench.probe.observation import DETECTORS, Crash, Curve, Moment
from nanbench.results.records import ErrorRecord, ScenarioRecord, Status, TimeToNan, TrialRecord
from nanbench.run.job import Aborted, Job, Outcome

_NAN_DETECTORS = ("gradients", "weights", "optimizer_state")
_LARGEST_FLOAT32 = 3.4028235e38


def record_of(scenario: ScenarioRecord, job: Job, outcome: Outcome) -> TrialRecord:
    key: dict[str, Any] = {
        "scenario": scenario.name,
        "variant": job.variant,
        "device": job.device,
        "seed": job.seed,
    }
    if isinstance(outcome, Aborted):
        log = ErrorRecord(type="output", message=outcome.reason, traceback=outcome.log) if outcome.log else None
        return TrialRecord(**key, status=outcome.status, reason=outcome.reason, exception=log)
    observations = outcome.observations
    fired = first_detections(outcome, scenario.budget)
    crash = _first_crash(outcome, scenario.budget, fired)
    status, reason = _status(outcome, scenario.budget, fired, crash)
    variant = next(variant for variant in scenario.variants if variant.name == job.variant)
    peak = max((seen.hazard_peak for seen in observations if seen.hazard_peak is not None), default=None)
    limit = scenario.hazard.limit if scenario.hazard and not variant.hazard_is_harmless else math.inf
    firsts = {name: seen for seen in observations for name, at in seen.detections.items() if fired.get(name) is at}
    pattern = firsts["gradients"].gradient_pattern if "gradients" in firsts else {}
    return TrialRecord(
        **key,
        status=status,
        reason=reason,
        score=outcome.score,
        time_to_nan=_time_to_nan(outcome, fired) if status in ("failed", "contained") else None,
        detections={name: moment.update for name, moment in fired.items()}
        | {name: None for name in scenario.detectors if name not in fired},
        exception=ErrorRecord(type=crash.type, message=crash.message, traceback=crash.traceback) if crash else None,
        messages={name: seen.messages[name] for name, seen in firsts.items() if name in seen.messages},
        updates=outcome.updates,
        env_steps=sum(seen.env_steps for seen in observations),
        seconds=round(outcome.seconds, 3),
        bad_gradient_updates=sum(seen.bad_gradient_updates for seen in observations),
        gradient_pattern={name: _norm(norm) for name, norm in pattern.items()},
        hazard_peak=None if peak is None else _short(max(-_LARGEST_FLOAT32, min(peak, _LARGEST_FLOAT32))),
        passed_hazard_limit=peak is not None and peak > limit,
        curves=_curves(outcome),
        facts=outcome.facts,
        weights_digest=outcome.weights_digest,
    )


def first_detections(report: Report, budget: int) -> dict[str, Moment]:
    """Each detector's first moment in any process, in the order that they fired."""
    moments = sorted(
        (item for seen in report.observations for item in seen.detections.items()),
        key=lambda item: item[1].order,
    )
    fired: dict[str, Moment] = {}
    for name, moment in moments:
        fired.setdefault(name, moment)
    if any(fired[name].update <= budget for name in POISON_DETECTORS if name in fired):
        return fired
    # A framework finishes its iteration, but what happens past the budget is outside the experiment.
    return {name: at for name, at in fired.items() if at.update <= budget or name not in DETECTORS}


def _first_crash(report: Report, budget: int, fired: dict[str, Moment]) -> Crash | None:
    # Workers come first: the main process only relays that one of them failed.
    crashes = [seen.crash for seen in [*report.observations[1:], report.observations[0]] if seen.crash]
    numerical = [crash for crash in crashes if crash.numerical]
    if numerical and "crash" not in fired and report.updates >= budget:
        return None
    return next(iter(numerical or crashes), None)


def _status(report: Report, budget: int, fired: dict[str, Moment], crash: Crash | None) -> tuple[Status, str | None]:
    if any(name in fired for name in POISON_DETECTORS):
        return "failed", None
    stopped_by_value = any(seen.harm and seen.harm.kind == "stopped" for seen in report.observations)
    if crash and not stopped_by_value:
        return "error", " ".join(f"{crash.type}: {crash.message}".split())
    if report.updates >= budget:
        return "contained" if "gradients" in fired else "survived", None
    last_words = [fired[name] for name in ("env_io", "policy_output", "loss", "gradients") if name in fired]
    if stopped_by_value or any(moment.update >= report.updates for moment in last_words):
        return "failed", None
    return (
        "error",
        f"train() returned after {report.updates} of {budget} updates, while trial.running was true",
    )


def _time_to_nan(report: Report, fired: dict[str, Moment]) -> TimeToNan:
    moment = next((at for name, at in fired.items() if name in (*_NAN_DETECTORS, "crash")), None)
    if moment is None:
        steps = sum(seen.env_steps for seen in report.observations)
        return TimeToNan(updates=report.updates + 1, env_steps=steps, seconds=round(report.seconds, 3))
    return TimeToNan(updates=moment.update, env_steps=moment.env_steps, seconds=round(moment.seconds, 3))


def _curves(report: Report) -> dict[str, list[tuple[int, float]]]:
    names = dict.fromkeys(name for seen in report.observations for name in seen.curves)
    return {name: _merged(seen.curves[name] for seen in report.observations if name in seen.curves) for name in names}


def _merged(curves: Iterable[Curve]) -> list[tuple[int, float]]:
    merged = Curve()
    for update, value in sorted(point for curve in curves for point in curve.points):
        merged.add(update, value)
    return [(update, _short(value)) for update, value in merged.points]


def _norm(norm: float) -> float | Literal["nan", "inf"]:
    return "nan" if math.isnan(norm) else "inf" if math.isinf(norm) else _short(norm)


def _short(number: float) -> float:
    return float(f"{number:.4g}")
