"""Forecasting when a value that was followed through a trial will reach its limit."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import scipy  # its subpackages load on first use

from nanbench.evidence.drift import progress
from nanbench.evidence.flow import FORMATS
from nanbench.results.records import FollowedRecord, HazardRecord, TrialRecord

Points = Sequence[tuple[int, float]]
_FEWEST_POINTS = 4
_CHANCE = 0.002
"""How seldom samples with no trend are in so good an order as one must be."""
_WELL_PAST = 1.5
"""The share of its way beyond which a value has shown that the baseline's limit is none here."""


class Forecast(NamedTuple):
    name: str
    update: int
    """About the update at which the value will reach its limit."""
    lengths: float
    """That update, in lengths of the trial."""


def of_the_runaway(trial: TrialRecord, followed: FollowedRecord) -> Forecast | None:
    """Forecast the value that ran away in the baseline. Its limit is where that failed, or else its type's."""
    if (runaway := followed.runaway) is None:
        return None
    start, limit = runaway.start, runaway.limit
    shares = [(update, progress(value, start, limit, runaway.is_geometric)) for update, value in followed.values]
    if shares and shares[-1][1] > _WELL_PAST:
        limit = math.copysign(FORMATS.get(followed.dtype, FORMATS["float64"]).largest, limit - start)
        shares = [(update, progress(value, start, limit, True)) for update, value in followed.values]
    return _forecast(f"`{runaway.name}`", shares, trial.updates)


def of_the_hazard(trial: TrialRecord, hazard: HazardRecord) -> Forecast | None:
    points = trial.curves.get("hazard", [])
    if not points or (start := points[0][1]) >= hazard.limit:
        return None
    shares = [(update, progress(value, start, hazard.limit, hazard.log_scale)) for update, value in points]
    return _forecast(f"the {hazard.name}", shares, trial.updates)


def _forecast(name: str, shares: Points, end: int) -> Forecast | None:
    update = arrival(shares, end)
    return None if update is None else Forecast(name, math.ceil(update), update / end)


def arrival(shares: Points, end: int) -> float | None:
    """Returns the update at which these shares of the way will reach 1, or None if they are not heading there.

    They must be rising clearly in the run's second half, and still in its last quarter. If they rise more slowly
    than in its second quarter, the pace is taken to go on falling by the same power of time.
    """
    earlier, late, latest = (
        _between(shares, start * end, stop * end) for start, stop in ((0.25, 0.5), (0.5, 1), (0.75, 1))
    )
    if len(late) < _FEWEST_POINTS or not _is_rising(late):
        return None
    pace = _pace(late)
    if len(latest) >= _FEWEST_POINTS:
        pace = min(pace, 2 * _pace(latest))
    if pace <= 0:
        return None
    left = 1 - statistics.median(share + pace * (end - update) for update, share in late)
    if left <= 0:
        return end + 1
    before = _pace(earlier) if len(earlier) >= 2 else 0.0
    power = 1 - math.log2(before / pace) if before > pace else 1.0
    middle = 0.75 * end
    # The way that is covered by update t is pace * middle * (t / middle) ** power / power, and a constant.
    reach = (end / middle) ** power + power * left / (pace * middle)
    try:
        return middle * reach ** (1 / power) if reach > 0 and power else None
    except OverflowError:
        return None


def _between(shares: Points, start: float, stop: float) -> Points:
    return [(update, share) for update, share in shares if start < update <= stop]


def _is_rising(shares: Points) -> bool:
    updates, values = zip(*shares, strict=True)
    test = scipy.stats.kendalltau(updates, values, alternative="greater")
    return bool(test.pvalue <= _CHANCE or test.statistic > 0.999)


def _pace(shares: Points) -> float:
    """Returns the Theil-Sen slope, which a few spikes do not move."""
    updates, values = zip(*shares, strict=True)
    return float(scipy.stats.theilslopes(values, updates).slope) if len(set(updates)) > 1 else 0.0
