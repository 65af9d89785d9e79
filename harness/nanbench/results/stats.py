"""Statistics that hold up with few seeds."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np
import scipy  # its subpackages load on first use

# Past this many table cells, a seeded Monte Carlo estimate replaces the exact count.
_LARGEST_TABLE = 200_000_000
_RESAMPLES = 99_999


@functools.cache
def failure_interval(failures: int, trials: int) -> tuple[float, float]:
    """Returns the exact (Clopper-Pearson) 95% interval of a failure rate."""
    interval = scipy.stats.binomtest(failures, trials).proportion_ci(method="exact")
    return float(interval.low), float(interval.high)


def censored_median(times: Sequence[int | None]) -> float | None:
    """Returns the median time to failure, or None if it lies past the budget. A time of None is a survivor's."""
    if not times:
        return None
    median = float(statistics.median(math.inf if time is None else time for time in times))
    return median if math.isfinite(median) else None


def p_greater(sample: Sequence[int], reference: Sequence[int]) -> float:
    """One-sided exact permutation test that `sample` has the greater mean.

    It counts the subsets of each size and sum, which takes milliseconds where listing them takes seconds.
    """
    pooled = np.array([*sample, *reference], dtype=np.int64)
    pooled -= pooled.min()
    size, observed = len(sample), int(pooled[: len(sample)].sum())
    if observed == 0:
        return 1.0
    if len(pooled) * size * observed > _LARGEST_TABLE:
        return _estimated_p_greater(tuple(pooled), size)
    ways = np.zeros((size + 1, observed))  # only sums below the observed one matter
    ways[0, 0] = 1
    for value in pooled[pooled < observed]:
        ways[1:, value:] += ways[:-1, : observed - value].copy()
    splits = math.comb(len(pooled), size)
    return max(float(splits - ways[size].sum()), 1.0) / splits


def p_greater_by_rank(sample: Sequence[float], reference: Sequence[float]) -> float:
    """One-sided exact Mann-Whitney test, which is `p_greater` on ranks, ties included."""
    doubled = [round(2 * rank) for rank in scipy.stats.rankdata([*sample, *reference])]
    return p_greater(doubled[: len(sample)], doubled[len(sample) :])


@functools.cache
def p_higher_rate(hits: int, trials: int, reference_hits: int, reference_trials: int) -> float:
    """One-sided Fisher exact test that the first rate is the higher."""
    table = np.array([[hits, trials - hits], [reference_hits, reference_trials - reference_hits]])
    return float(scipy.stats.fisher_exact(table, alternative="greater").pvalue)


@functools.cache
def _estimated_p_greater(pooled: tuple[int, ...], size: int) -> float:
    def total(sample: np.ndarray, _: np.ndarray, axis: int) -> np.ndarray:
        return np.asarray(sample.sum(axis=axis))

    samples = pooled[:size], pooled[size:]
    test = scipy.stats.permutation_test(
        samples, total, n_resamples=_RESAMPLES, batch=1000, alternative="greater", random_state=0
    )
    return float(test.pvalue)
