"""Summing up a trial's noisy scores, where no `learned_score` says what a cure must reach."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from nanbench.results.records import ScoreRecord

Item = TypeVar("Item")
_PARTS, _FEWEST_READINGS = 10, 4
# The best of ten noisy means lies about 1.5 standard errors above the truth.
STANDARD_ERRORS = 3
SHARE_OF_THE_RISE = 0.05
_MEDIAN_BEND = statistics.NormalDist(sigma=math.sqrt(6)).inv_cdf(0.75)
"""The median size of a second difference, in noise whose standard deviation is 1."""


def in_parts(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Returns the items in order, in at most that many parts of nearly equal length."""
    count = min(most, len(items))
    return [items[start:end] for start, end in pairwise(len(items) * k // (count or 1) for k in range(count + 1))]


def summarise(readings: Sequence[float]) -> ScoreRecord | None:
    """Returns the means of the first, best and last tenth of the readings, or None if there are none."""
    if not (parts := in_parts(readings, _PARTS)):
        return None
    best = max(parts, key=statistics.mean)
    first, top, last = map(statistics.mean, (parts[0], best, parts[-1]))
    error = statistics.stdev(best) / math.sqrt(len(best)) if len(best) > 1 else _noise(readings)
    margin = max(STANDARD_ERRORS * error, SHARE_OF_THE_RISE * (top - first))
    return ScoreRecord(readings=len(readings), first=first, best=top, last=last, margin=margin)


def is_clear_in_most(summaries: Sequence[ScoreRecord | None], change: Callable[[ScoreRecord], float]) -> bool:
    """Whether this change of the score is more than its noise, in most of these trials.

    A trial with very few readings shows nothing of its noise, so such trials must also agree closely.
    """
    clear = [each for each in summaries if each and each.readings > 1 and change(each) > each.margin]
    if 2 * sum(each.readings >= _FEWEST_READINGS for each in clear) > len(summaries):
        return True
    changes = list(map(change, clear))
    return len(changes) == len(summaries) > 1 and statistics.mean(changes) > STANDARD_ERRORS * statistics.stdev(changes)


def _noise(readings: Sequence[float]) -> float:
    """Estimate one reading's standard deviation from second differences, to which a steady rise adds nothing."""
    slopes = [after - before for before, after in pairwise(readings)]
    return statistics.median([abs(after - before) for before, after in pairwise(slopes)] or [0.0]) / _MEDIAN_BEND
