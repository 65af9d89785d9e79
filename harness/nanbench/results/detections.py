"""The order in which detectors fired, and how each detector did on one study or on many together."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nanbench.results.records import TrialKey, TrialRecord
from nanbench.results.verdicts import Study

_BEFORE_THE_LOSS = ("headroom", "hazard", "env_io", "numpy_warning", "policy_output")
_FROM_THE_LOSS = ("loss", "detect_anomaly", "gradient_spike", "gradients", "weights", "optimizer_state", "crash")
_AFTER_THE_STEP = ("weights", "optimizer_state")
_OF_VALUES = ("env_io", "numpy_warning", "policy_output", "loss", "detect_anomaly", "gradients", *_AFTER_THE_STEP)
"""The detectors that fire only on a non-finite value."""


class FirstValue(NamedTuple):
    update: int
    detector: str
    """The detector that met the value, or "" if only the tracer did."""


def usual_order(detectors: Iterable[str]) -> list[str]:
    """Sort detectors by when they see an update. This stands in for the order of keys, which tools change."""
    names = set(detectors)
    own = sorted(names.difference(_BEFORE_THE_LOSS, _FROM_THE_LOSS))
    return [name for name in (*_BEFORE_THE_LOSS, *own, *_FROM_THE_LOSS) if name in names]


def firing_order(detections: Mapping[str, int | None], recorded: Sequence[str]) -> list[str]:
    """Returns the detectors that fired, in the order that they did, whatever the order of the mapping's keys."""
    fired = {name: update for name, update in detections.items() if update is not None}
    order = recorded or usual_order(fired)
    return sorted(fired, key=lambda name: (fired[name], order.index(name) if name in order else len(order), name))


def first_non_finite(trial: TrialRecord) -> FirstValue | None:
    """Returns the first non-finite value that was seen in a trial, whether or not it did any harm."""
    fired = (name for name in firing_order(trial.detections, trial.detection_order) if name in _OF_VALUES)
    seen = [FirstValue(trial.detections[name] or 0, name) for name in fired]
    if trial.origin and trial.origin.update:
        seen.append(FirstValue(trial.origin.update, ""))
    return min(seen, key=lambda each: each.update, default=None)


@dataclass(frozen=True)
class DetectorResult:
    name: str
    offsets: dict[TrialKey, int]
    """Updates after the failure, so negative when early, for each baseline failure in which it fired."""
    failures: int
    """The number of baseline failures in which the detector was run."""
    caught: frozenset[TrialKey]
    """The failures in which it fired by their own update, and before weights or optimizer state were spoiled."""
    false_alarms: int
    cured_runs: int
    """The number of cures' trials in which the detector was run."""
    message: str
    """The first line of the detector's message, if it has one."""
    place: float
    """The detector's mean place in the order of firing, which separates detectors within an update."""

    @property
    def median_offset(self) -> float | None:
        return statistics.median(self.offsets.values()) if self.offsets else None

    @property
    def mostly_fires(self) -> bool:
        return 2 * len(self.offsets) > self.failures

    def merit(self, failures: Collection[TrialKey]) -> float:
        """Returns the share of these failures that it caught, less the share of cured runs in which it fired."""
        return len(self.caught.intersection(failures)) / len(failures) - self.false_alarms / max(self.cured_runs, 1)

    def lead_over(self, other: DetectorResult) -> float:
        """Returns by how many updates it typically fires before the other, in the failures that both caught.

        Their median offsets cannot be compared instead, because each may be over different failures.
        """
        return statistics.median([other.offsets[key] - self.offsets[key] for key in self.caught & other.caught] or [0])


def baseline_failures(*studies: Study) -> dict[TrialKey, TrialRecord]:
    return {trial.key: trial for study in studies for trial in study.baseline.failed}


def detector_results(*studies: Study) -> list[DetectorResult]:
    """Returns each detector's result in the order that they fire, with the silent ones last."""
    failures = baseline_failures(*studies).values()
    cured = [trial for study in studies for arm in study.cures for trial in arm.trials]
    results = []
    orders = {trial.key: firing_order(trial.detections, trial.detection_order) for trial in failures}
    for name in usual_order(name for trial in failures for name in trial.detections):
        fired = [(t, update - (t.failed_at or 0)) for t in failures if (update := t.detections.get(name)) is not None]
        results.append(
            DetectorResult(
                name,
                offsets={trial.key: offset for trial, offset in fired},
                failures=sum(name in trial.detections for trial in failures),
                caught=frozenset(t.key for t, offset in fired if offset <= 0 and _precedes_harm(name, orders[t.key])),
                false_alarms=sum(trial.detections.get(name) is not None for trial in cured),
                cured_runs=sum(name in trial.detections for trial in cured),
                message=next((t.messages[name] for t in failures if name in t.messages), "").partition("\n")[0],
                place=statistics.mean([orders[trial.key].index(name) for trial, _ in fired] or [0]),
            )
        )
    return sorted(results, key=lambda result: (not result.offsets, result.median_offset or 0, result.place))


def ranked(*studies: Study) -> list[DetectorResult]:
    """Returns the detectors by merit, with the silent ones last.

    Among equal detectors, one whose false alarms were measured comes first, and then the one that fires sooner.
    """
    failures = baseline_failures(*studies)
    results = detector_results(*studies)
    return sorted(results, key=lambda result: (not result.offsets, -result.merit(failures), not result.cured_runs))


def first_to_fire(study: Study) -> DetectorResult | None:
    """Returns the detector that is most often first, among those that fire in most failures and not after them."""
    timely = {r.name: r for r in detector_results(study) if r.mostly_fires and (r.median_offset or 0) <= 0}
    orders = (firing_order(trial.detections, trial.detection_order) for trial in study.baseline.failed)
    firsts = Counter(next((name for name in order if name in timely), None) for order in orders)
    return max(timely.values(), key=lambda result: firsts[result.name], default=None)


def _precedes_harm(name: str, order: list[str]) -> bool:
    return set(order[: order.index(name) + 1]).isdisjoint(_AFTER_THE_STEP)
