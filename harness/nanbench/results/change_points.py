"""Finding the nights on which a series of values changed for good. docs/history.md gives the method.

ruptures and asv have the first step, the fit. The one cannot be installed on every Python that nanbench supports, and
the other brings a whole tool for running benchmarks.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # its subpackages load on first use

FEWEST_NIGHTS = 3
"""A change lasts if this many nights stand on each side of it."""
_ODD_NIGHTS = FEWEST_NIGHTS - 1
_ALPHA = 0.002
"""The significance level, which is shared among all the stretches of nights that the fit could have chosen."""
Values = Sequence[float]


class NightValues(NamedTuple):
    """One night's values."""

    values: Values
    identity: Hashable
    """Equal for nights that only repeat each other, as equal seeds on one machine do. Those are evidence only once."""


@dataclass(frozen=True)
class Criterion:
    """When two pools of values differ."""

    is_large: Callable[[Values, Values], bool]
    p_higher: Callable[[Values, Values], float]
    """The one-sided test that the second pool is the higher."""
    fewest_apart: float = math.inf
    """With this many values in each, pools that do not overlap differ, though so few may give no small p."""


def lasting_changes(nights: Sequence[NightValues], criterion: Criterion) -> list[int]:
    """Returns the index of the first night after each lasting change."""
    if len(nights) < 2 * FEWEST_NIGHTS:
        return []
    ranks = scipy.stats.rankdata(_pooled(nights))
    ends = np.cumsum([len(each.values) for each in nights])
    levels = np.diff(np.cumsum(ranks)[ends - 1], prepend=0) / np.diff(ends, prepend=0)
    alpha = _ALPHA / len({each.identity for each in nights}) ** 2

    @functools.cache
    def p_of_a_change(start: int, middle: int, end: int) -> float:
        before, after = ([nights[i] for i in _by_level(levels, *ends)] for ends in ((start, middle), (middle, end)))
        rises = levels[middle:end].mean() > levels[start:middle].mean()
        return _p_of_a_rise(before, after, criterion) if rises else _p_of_a_rise(after, before, criterion)

    # Taking the weakest step out lengthens its neighbours' stretches, so each is then placed and tested again.
    bounds = [0, *_fitted_steps(levels), len(nights)]
    while len(bounds) > 2:
        p, weakest = max((p_of_a_change(*bounds[i - 1 : i + 2]), i) for i in range(1, len(bounds) - 1))
        if p <= alpha:
            break
        del bounds[weakest]
        for i in range(max(1, weakest - 1), min(weakest + 1, len(bounds) - 1)):
            bounds[i] = bounds[i - 1] + _best_step(levels[bounds[i - 1] : bounds[i + 1]])
    return bounds[1:-1]


def _fitted_steps(levels: np.ndarray) -> list[int]:
    """Returns the steps of the step function that fits best by least squares, with a penalty for each step."""
    count, noise = len(levels), float(np.mean(np.diff(levels) ** 2)) / 2
    if noise == 0:
        return []
    penalty, sums = 2 * noise * math.log(count), np.concatenate([[0], np.cumsum(levels - levels.mean())])
    # The best fit of the first n levels gains `gains[n]`, and its last stretch begins at `starts[n]`.
    gains, starts = np.full(count + 1, -np.inf), np.zeros(count + 1, dtype=int)
    gains[0] = 0
    for end in range(FEWEST_NIGHTS, count + 1):
        choices = np.arange(end - FEWEST_NIGHTS + 1)
        totals = gains[choices] + (sums[end] - sums[choices]) ** 2 / (end - choices) - penalty
        starts[end], gains[end] = totals.argmax(), totals.max()
    steps = [count]
    while starts[steps[-1]]:
        steps.append(int(starts[steps[-1]]))
    return steps[:0:-1]


def _best_step(levels: np.ndarray) -> int:
    """Returns where a single step fits best."""
    choices = np.arange(FEWEST_NIGHTS, len(levels) - FEWEST_NIGHTS + 1)
    sums = np.cumsum(levels - levels.mean())[choices - 1]
    return int(choices[np.argmax(sums**2 / (choices * (len(levels) - choices)))])


def _by_level(levels: np.ndarray, start: int, end: int) -> list[int]:
    return [start + int(index) for index in levels[start:end].argsort(kind="stable")]


def _p_of_a_rise(lower: list[NightValues], higher: list[NightValues], criterion: Criterion) -> float:
    """Returns the p of a difference between two stretches, each in rising order, or more than 1 if it is small."""
    # The nights that speak most for the difference are left out of each, so that odd ones cannot make it.
    low, high = lower[_ODD_NIGHTS:], higher[:-_ODD_NIGHTS]
    if not criterion.is_large(_pooled(low), _pooled(high)):
        return 2.0
    all_low, all_high = _evidence(lower), _evidence(higher)
    if max(all_low) < min(all_high) and min(len(all_low), len(all_high)) >= criterion.fewest_apart:
        return 0.0
    return 2 * criterion.p_higher(_evidence(low), _evidence(high))


def _pooled(nights: Sequence[NightValues]) -> list[float]:
    return list(itertools.chain.from_iterable(each.values for each in nights))


def _evidence(nights: Sequence[NightValues]) -> list[float]:
    return _pooled(list({each.identity: each for each in nights}.values()))
