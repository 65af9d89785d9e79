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
_LEVELLING_OFF = 0.8
"""A pace that falls to this share from the third quarter to the last has passed its peak."""
_RECENT = 0.7
"""The share of a trial after which a forecast of `headroom` still counts."""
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
    if not ((runaway := followed.runaway) and followed.values):
        return _by_the_headroom(trial, followed)
    start, limit, is_geometric, latest = runaway.start, runaway.limit, runaway.is_geometric, followed.values[-1][1]
    if followed.is_an_exponential and not runaway.is_an_exponential and limit < start > 0:
        limit, is_geometric = 0.0, True
    is_an_exponent = "exponent" in runaway.uses and "bounded" not in runaway.uses and limit > start
    if progress(latest, start, limit, is_geometric) > _WELL_PAST:
        largest = FORMATS.get(followed.dtype, FORMATS["float64"]).largest
        limit = math.log(largest) if is_an_exponent else math.copysign(largest, limit - start)
        is_geometric = not is_an_exponent
    shares = [(update, progress(value, start, limit, is_geometric)) for update, value in followed.values]
    found = _forecast(f"`{runaway.name}`", shares, trial.updates)
    # An exponent that is past even this limit is scaled before exp(), or its infinity is hidden after it.
    return found._replace(is_steady=False) if found and shares[-1][1] > _WELL_PAST else found


def _by_the_headroom(trial: TrialRecord, followed: FollowedRecord) -> Arrival | None:
    found = followed.headroom
    if found is None or found.made_at < _RECENT * trial.updates or found.update <= trial.updates:
        return None
    return Arrival(f"`{found.name}`", found.update, found.update / trial.updates, found.is_alarming)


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
    power of time, which is found from how their pace has changed from quarter to quarter.
    """
    second, third, last = (_between(shares, quarter * end / 4, (quarter + 1) * end / 4) for quarter in (1, 2, 3))
    late = [*third, *last]
    if not _is_rising(late, _CHANCE) or (len(last) >= _FEWEST_POINTS and not _is_rising(last, _CHANCE_AT_THE_END)):
        return None
    # Each pace is that of the middle of its stretch.
    (earlier, before), (middle, pace) = (0.375 * end, _pace(second)), (0.75 * end, _pace(late))
    if len(last) >= _FEWEST_POINTS and _pace(last) < pace:
        middle, pace = 0.875 * end, _pace(last)
        if is_steady(shares, end) and _pace(third) > max(before, pace / _LEVELLING_OFF):
            earlier, before = 0.625 * end, _pace(third)
    if pace <= 0:
        return None
    if (left := 1 - statistics.median(share + pace * (end - update) for update, share in last or late)) <= 0:
        return end + 1
    is_measured = before > pace or (before > 0 and _is_rising(second, _CHANCE))
    power = min(1 + math.log(pace / before, middle / earlier), _HIGHEST_POWER) if is_measured else 1.0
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
    updates, values = [update for update, _ in shares], [share for _, share in shares]
    return float(scipy.stats.theilslopes(values, updates).slope) if len(set(updates)) > 1 else 0.0
