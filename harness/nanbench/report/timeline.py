"""A scenario's chart: each variant's failures and each check's firings, on one axis of updates."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nanbench.report import strips, wording
from nanbench.report.sections import Section
from nanbench.report.strips import Axis, Mark
from nanbench.results import stats
from nanbench.results.detections import usual_order
from nanbench.results.records import TrialRecord
from nanbench.results.verdicts import Arm

_CROWDED = 0.05
"""Failures within this share of the axis would hide one another, so the axis becomes logarithmic."""


class Lane(NamedTuple):
    """The checks that fired at the very same updates, in every trial of a variant."""

    checks: list[str]
    marks: list[Mark]
    median: float | None
    """The median update, or None if they missed a trial, since that could not be compared with the failures' median."""
    lead: str


def arms_in_order(section: Section) -> list[Arm]:
    """Returns the arms that have trials: the baseline, the recommended fix, the others that fail, cures, controls."""
    arms = [study.arms[name] for name in section.variants for study in section.studies if name in study.arms]
    first = {arm.variant.name: arm for arm in reversed(arms)}  # so that a variant's devices stay together

    def rank(arm: Arm) -> tuple[bool, ...]:
        return arm is not arm.baseline, arm is not arm.study.recommended, arm.variant.role == "control", arm.holds

    return sorted((arm for arm in arms if arm.all_trials), key=lambda arm: rank(first[arm.variant.name]))


def axis_of(section: Section) -> Axis:
    trials = [trial for arm in arms_in_order(section) for trial in arm.trials]
    updates = (update or 0 for trial in trials for update in (trial.failed_at, *trial.detections.values()))
    end = max([section.scenario.budget, *updates])
    failing = [study.baseline for study in section.studies if study.baseline.failed]
    is_crowded = any(baseline.typical_failure < _CROWDED * end for baseline in failing)
    return strips.log_axis(end) if is_crowded else strips.linear_axis(end)


def lanes(arm: Arm, axis: Axis) -> list[Lane]:
    """Returns a lane for the checks that fired, the soonest first."""
    alike = defaultdict(list)
    for name in usual_order(name for trial in arm.trials for name in trial.detections):
        updates = tuple(trial.detections.get(name) for trial in arm.trials)
        if any(update is not None for update in updates):
            alike[updates].append(name)
    soonest_first = sorted(alike, key=lambda updates: _typical(updates, arm.trials))
    return [_lane(alike[updates], updates, arm.trials, axis) for updates in soonest_first]


def _offsets(updates: Sequence[int | None], trials: Sequence[TrialRecord]) -> list[int]:
    pairs = zip(updates, (trial.failed_at for trial in trials), strict=True)
    return [update - failed_at for update, failed_at in pairs if update is not None and failed_at is not None]


def _typical(updates: Sequence[int | None], trials: Sequence[TrialRecord]) -> tuple[float, float]:
    offsets = _offsets(updates, trials) or [0]
    return statistics.median(offsets), statistics.fmean(update for update in updates if update is not None)


def _lane(checks: list[str], updates: Sequence[int | None], trials: Sequence[TrialRecord], axis: Axis) -> Lane:
    marks = [
        Mark(
            f"firing {strips.timing(update, trial.failed_at)}",
            f"seed {trial.seed}: update {update:,}",
            axis.position(update),
        )
        for update, trial in zip(updates, trials, strict=True)
        if update is not None
    ]
    offsets = _offsets(updates, trials)
    median = None if None in updates else stats.censored_median(updates)
    return Lane(checks, marks, median, wording.lead(statistics.median(offsets)) if offsets else "")
