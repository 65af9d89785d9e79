import itertools
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

from nanbench.evidence.observation import CURVE_POINTS, Curve
from nanbench.results import stats

samples = st.lists(st.integers(0, 40), min_size=1, max_size=6)


@pytest.mark.parametrize(("trials", "upper"), [(5, 0.52), (10, 0.31), (20, 0.17)])
def test_no_failures_still_leave_a_wide_interval(trials, upper):
    assert stats.failure_interval(0, trials) == pytest.approx((0, upper), abs=0.005)


def test_three_failures_against_three_survivors_are_as_far_apart_as_three_seeds_get():
    assert stats.p_greater([100, 100, 100], [5, 6, 7]) == pytest.approx(0.05)


@given(samples, samples)
def test_the_permutation_test_equals_listing_every_split(sample, reference):
    splits = list(itertools.combinations([*sample, *reference], len(sample)))
    assert stats.p_greater(sample, reference) == pytest.approx(sum(sum(s) >= sum(sample) for s in splits) / len(splits))


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=14, unique=True))
def test_the_rank_test_equals_scipys_where_there_are_no_ties(values):
    sample, reference = values[::2], values[1::2]
    expected = scipy_stats.mannwhitneyu(sample, reference, alternative="greater", method="exact").pvalue
    assert stats.p_greater_by_rank(sample, reference) == pytest.approx(expected)


def test_huge_budgets_are_estimated_close_to_the_exact_answer():
    sample, reference = [9, 7, 8, 3, 6], [1, 5, 2, 4, 8]
    estimate = stats.p_greater([10**8 * time for time in sample], [10**8 * time for time in reference])
    assert estimate == pytest.approx(stats.p_greater(sample, reference), abs=0.005)


@given(st.lists(st.integers(1, 100), min_size=1, max_size=9), st.integers(1, 100))
def test_censoring_never_biases_the_median(times, budget):
    median = stats.censored_median([time if time <= budget else None for time in times])
    assert median == (statistics.median(times) if statistics.median_high(times) <= budget else None)


@given(st.lists(st.floats(), min_size=1, max_size=20), st.integers(1, 60))
def test_a_curve_stays_small_and_keeps_its_peak(values, repeats):
    curve = Curve()
    for update, value in enumerate(values * repeats):
        curve.add(update, value)
    finite = [value for value in values if abs(value) < float("inf")]
    assert len(curve.points) <= CURVE_POINTS
    assert max((value for _, value in curve.points), default=None) == max(finite, default=None)
