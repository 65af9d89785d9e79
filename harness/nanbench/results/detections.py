"""How each detector did on one scenario and device."""

import statistics
from dataclasses import dataclass

from nanbench.results.older import usual_order
from nanbench.results.records import firing_order
from nanbench.results.verdicts import Study


@dataclass(frozen=True)
class DetectorResult:
    name: str
    offsets: list[int]
    """Updates after the NaN, so negative when early, for each baseline failure in which it fired."""
    failures: int
    """The baseline failures in which it was run."""
    false_alarms: int
    cured_runs: int
    """The trials of cures in which it was run."""
    message: str
    """The first line of what it said, if anything."""
    place: float
    """Its mean place in the order of firing, which separates detectors within an update."""

    @property
    def median_offset(self) -> float | None:
        return statistics.median(self.offsets) if self.offsets else None

    @property
    def mostly_fires(self) -> bool:
        return 2 * len(self.offsets) > self.failures


def detector_results(study: Study) -> list[DetectorResult]:
    """Returns each detector's result in the order that they fire, with the silent ones last."""
    failures = study.baseline.failed
    cured = [trial for arm in study.cures for trial in arm.trials]
    results = []
    orders = {trial.seed: firing_order(trial.detections, trial.detection_order) for trial in failures}
    for name in usual_order(name for trial in failures for name in trial.detections):
        fired = [(trial, update) for trial in failures if (update := trial.detections.get(name)) is not None]
        results.append(
            DetectorResult(
                name,
                offsets=[update - (trial.failed_at or 0) for trial, update in fired],
                failures=sum(name in trial.detections for trial in failures),
                false_alarms=sum(trial.detections.get(name) is not None for trial in cured),
                cured_runs=sum(name in trial.detections for trial in cured),
                message=next((t.messages[name] for t in failures if name in t.messages), "").partition("\n")[0],
                place=statistics.mean([orders[trial.seed].index(name) for trial, _ in fired] or [0]),
            )
        )
    return sorted(results, key=lambda result: (not result.offsets, result.median_offset or 0, result.place))


def first_to_fire(study: Study) -> DetectorResult | None:
    """Returns the earliest detector that fires in most failures, and no later than the NaN."""
    timely = (r for r in detector_results(study) if r.mostly_fires and (r.median_offset or 0) <= 0)
    return next(timely, None)
