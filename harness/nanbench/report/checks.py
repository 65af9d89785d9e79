"""Which detector to add to a training loop, what triggers each, and how to add it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nanbench.evidence.text import plural
from nanbench.probe.detectors.catalogue import ANOMALY_DETECTOR, DETECTORS
from nanbench.report.wording import listing, number, share, when
from nanbench.results.detections import DetectorResult, baseline_failures, ranked
from nanbench.results.verdicts import Study

_NOT_FOR_A_LOOP = (ANOMALY_DETECTOR, "crash")
"""Detectors that are never recommended: anomaly detection is too slow, and every loop can crash already."""
_TRIGGERS = DETECTORS | {
    ANOMALY_DETECTOR: "NaN from a backward function, under torch.autograd.detect_anomaly. It is slow, so it runs only "
    "in the replay of a failure",
}
CODE = {
    "env_io": "assert np.isfinite(observation).all() and np.isfinite(reward).all() and np.isfinite(action).all()",
    "numpy_warning": 'np.seterr(over="raise", divide="raise", invalid="raise")  # once, at the start',
    "policy_output": "assert log_probs.isfinite().all()",
    "loss": "assert loss.isfinite()  # before backward()",
    "gradients": "assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)"
    "  # after backward(), before clipping",
    "headroom": "with nanbench.watch(): train()  # or run the script under nanbench diagnose",
}


class CheckAdvice(NamedTuple):
    sentence: str
    code: str = ""


def trigger(name: str, studies: Sequence[Study]) -> str:
    """Says what makes a detector fire."""
    scenarios = [study.scenario for study in studies if name in study.scenario.detectors]
    hazards = {scenario.hazard for scenario in scenarios}
    if name == "hazard" and len(hazards) == 1 and (hazard := hazards.pop()):
        return f"The {hazard.name} passes {number(hazard.alarm)}"
    own = _own_description(name, studies)
    return f"The scenario's own check ({own})" if own else _TRIGGERS.get(name, "")


def best(studies: Sequence[Study]) -> DetectorResult | None:
    """Returns the detector to add: the highest ranked that a loop can keep, if it does more good than harm."""
    failures = baseline_failures(*studies)
    return next((result for result in _choices(studies) if result.merit(failures) > 0), None)


def advice(studies: Sequence[Study]) -> list[CheckAdvice]:
    """Returns the detector to add, then one for the failures that it misses, then one that warns sooner."""
    failures, first = baseline_failures(*studies), best(studies)
    if first is None:
        return [CheckAdvice("No check caught these failures in time more often than it fired in cured runs.")]
    found = [_advice(f"Add the `{first.name}` check to a training loop. It {record(first, studies)}", first, studies)]
    others = [result for result in _choices(studies) if result.name != first.name]
    if missed := failures.keys() - first.caught:
        names = sorted({scenario for scenario, *_ in missed})
        where = f" in {listing(names)}" if len({study.scenario.name for study in studies}) > 1 else ""
        sentence = f"It missed {plural(len(missed), 'failure')}{where}."
        second = max(others, key=lambda result: result.merit(missed), default=None)
        if second and second.merit(missed) > 0:
            others.remove(second)
            sentence += f" The `{second.name}` check caught {len(second.caught & missed)} of those, {_alarms(second)}."
            found.append(_advice(sentence, second, studies))
        else:
            found.append(CheckAdvice(sentence))
    sooner = (result for result in others if result.lead_over(first) >= 1 and result.merit(failures) > 0)
    if early := next(sooner, None):
        sentence = f"The `{early.name}` check warns sooner than `{first.name}`. It {record(early, studies)}"
        found.append(_advice(sentence, early, studies))
    return found


def record(result: DetectorResult, studies: Sequence[Study]) -> str:
    """Returns the end of a sentence that says how a detector did."""
    failures, lead = len(baseline_failures(*studies)), when(result.median_offset or 0)
    caught = share(len(result.caught), failures, "failure")
    missing = failures - result.failures
    absent = f" It was not run in {missing:,} of the failures." if missing else ""
    return f"caught {caught} before any weight was spoiled, typically {lead}, {_alarms(result)}.{absent}"


def _own_description(name: str, studies: Sequence[Study]) -> str:
    """Returns what a scenario says of a detector of its own, or "" for one of nanbench's."""
    scenarios = (study.scenario for study in studies if name in study.scenario.detectors)
    return next((each.detectors[name] for each in scenarios if name in each.own_detectors or name not in _TRIGGERS), "")


def _choices(studies: Sequence[Study]) -> list[DetectorResult]:
    return [result for result in ranked(*studies) if result.caught and result.name not in _NOT_FOR_A_LOOP]


def _advice(sentence: str, result: DetectorResult, studies: Sequence[Study]) -> CheckAdvice:
    if result.name in CODE and not _own_description(result.name, studies):
        return CheckAdvice(sentence, CODE[result.name])
    what = trigger(result.name, studies)
    return CheckAdvice(f"{sentence} Its trigger: {what[:1].lower()}{what[1:]}.")


def _alarms(result: DetectorResult) -> str:
    if not result.cured_runs:
        return "though its false alarms were not measured"
    if result.false_alarms:
        return f"but also fired in {share(result.false_alarms, result.cured_runs, 'cured run')}"
    return f"with no false alarm in {plural(result.cured_runs, 'cured run')}"
