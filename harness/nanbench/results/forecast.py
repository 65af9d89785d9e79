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
_CHANCE, _CHANCE_AT_THE_END = 0.002, 0.2
_HIGHEST_POWER = 2.0
_STEADY = 0.75
"""Kendall's tau at which seven pairs of samples in eight are in rising order."""
_WELL_PAST = 1.5
"""The share of its way beyond which a value has shown that the baseline's limit is none here."""


class Arrival(NamedTuple):
    name: str
    update: int
    """About the update at which the value will reach its limit."""
    lengths: float
    """That update, in lengths of the trial."""
    is_steady: bool = True
    """Whether it rose with few setbacks. A value that wanders can seem to be rising for a while."""


def of_the_runaway(trial: TrialRecord, followed: FollowedRecord) -> Arrival | None:
    """Forecast the value that ran away in the baseline. Its limit is where that failed, or else its type's."""
    if (runaway := followed.runaway) is None:
        return None
    if not followed.values and (update := followed.warned_of or 0) > trial.updates:
        return Arrival("a value that `headroom` warned of", update, update / trial.updates)
    start, limit, is_geometric = runaway.start, runaway.limit, runaway.is_geometric
    if followed.is_an_exponential and not runaway.is_an_exponential and limit < start > 0:
        limit, is_geometric = 0.0, True
    shares = [(update, progress(value, start, limit, is_geometric)) for update, value in followed.values]
    if shares and shares[-1][1] > _WELL_PAST:
        limit = math.copysign(FORMATS.get(followed.dtype, FORMATS["float64"]).largest, limit - start)
        shares = [(update, progress(value, start, limit, True)) for update, value in followed.values]
    return _forecast(f"`{runaway.name}`", shares, trial.updates)


def of_the_hazard(trial: TrialRecord, hazard: HazardRecord) -> Arrival | None:
    points = trial.curves.get("hazard", [])
    if not points or (start := points[0][1]) >= hazard.limit:
        return None
    shares = [(update, progress(value, start, hazard.limit, hazard.log_scale)) for update, value in points]
    return _forecast(f"the {hazard.name}", shares, trial.updates)


def _forecast(name: str, shares: Points, end: int) -> Arrival | None:
    if (update := arrival(shares, end)) is None:
        return None
    return Arrival(name, math.ceil(update), update / end, is_steady(shares, end))


def is_steady(shares: Points, end: int) -> bool:
    updates, values = zip(*_between(shares, end / 2, end), strict=True)
    return bool(scipy.stats.kendalltau(updates, values).statistic >= _STEADY)


def arrival(shares: Points, end: int) -> float | None:
    """Returns the update at which these shares of the way will reach 1, or None if they are not heading there.

    They must be rising clearly in the run's second half, and still in its last quarter. They are taken to go on as a
    power of time, which is found from how their pace has changed since the second quarter.
    """
    earlier, late, latest = (
        _between(shares, start * end, stop * end) for start, stop in ((0.25, 0.5), (0.5, 1), (0.75, 1))
    )
    if not _is_rising(late, _CHANCE):
        return None
    pace = _pace(late)
    if len(latest) >= _FEWEST_POINTS:
        pace = min(pace, _pace(latest)) if _is_rising(latest, _CHANCE_AT_THE_END) else 0.0
    if pace <= 0:
        return None
    left = 1 - statistics.median(share + pace * (end - update) for update, share in late)
    if left <= 0:
        return end + 1
    before = _pace(earlier) if len(earlier) >= 2 else 0.0
    is_measured = before > pace or (before > 0 and _is_rising(earlier, _CHANCE))
    power = min(1 + math.log2(pace / before), _HIGHEST_POWER) if is_measured else 1.0
    middle = 0.75 * end
    # The way that is covered by update t is pace * middle * (t / middle) ** power / power, and a constant.
    reach = (end / middle) ** power + power * left / (pace * middle)
    try:
        return middle * reach ** (1 / power) if reach > 0 and power else None
    except OverflowError:
        return None


def _between(shares: Points, start: float, stop: float) -> Points:
    return [(update, share) for update, share in shares if start < update <= stop]


def _is_rising(shares: Points, chance: float) -> bool:
    """Whether they rise with no exception, or in an order that samples with no trend have only by this chance."""
    if len(shares) < _FEWEST_POINTS:
        return False
    updates, values = zip(*shares, strict=True)
    test = scipy.stats.kendalltau(updates, values, alternative="greater")
    return bool(test.pvalue <= chance or test.statistic > 0.999)


def _pace(shares: Points) -> float:
    """Returns the Theil-Sen slope, which a few spikes do not move."""
    updates, values = zip(*shares, strict=True)
    return float(scipy.stats.theilslopes(values, updates).slope) if len(set(updates)) > 1 else 0.0
