"""Finding the night on which a lasting change began."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nanbench.results.change_points import _fitted_steps
from nanbench.results.history import HistoryRecord, Night
from nanbench.results.records import VerdictRecord
from nanbench.results.trends import trends
from support import results, trials


def night(rng, rate=1.0, time=100, cure="survived", cure_rate=0.0, first_seed=None, verdict=None, seeds=10, **fields):
    def outcomes(rate, otherwise):
        return [round(time * rng.lognormvariate(0, 0.3)) if rng.random() < rate else otherwise for _ in range(seeds)]

    first = rng.randrange(2**30) if first_seed is None else first_seed
    baseline = trials("baseline", outcomes(rate, "survived"), first_seed=first)
    run = results(baseline, trials("fix", outcomes(cure_rate, cure), first_seed=first, **fields))
    given = [VerdictRecord(scenario="demo", variant="fix", device="cpu", verdict=verdict)] if verdict else []
    return Night.of(run.model_copy(update={"verdicts": given}), "night")


def marks(nights):
    (trend,) = trends(HistoryRecord(nights=nights))
    return [(change.night, change.variant, change.measure) for change in trend.changes]


@pytest.mark.parametrize(
    ("change", "variant", "measure"),
    [
        ({"rate": 0.0}, "baseline", "rate"),
        ({"time": 250}, "baseline", "time"),
        ({"time": 40}, "baseline", "time"),
        ({"cure_rate": 0.8}, "fix", "rate"),
        ({"cure": "contained"}, "fix", "soundness"),
        ({"score": 3.0}, "fix", "soundness"),
        ({"verdict": "delays"}, "fix", "verdict"),
    ],
)
@settings(max_examples=5)
@given(rng=st.randoms(use_true_random=True), before=st.integers(20, 30), after=st.integers(15, 20))
@pytest.mark.filterwarnings("error")
def test_a_lasting_change_is_marked_once_on_its_first_night(change, variant, measure, rng, before, after):
    nights = [night(rng) for _ in range(before)] + [night(rng, **change) for _ in range(after)]
    assert marks(nights) == [(before, variant, measure)]


@settings(max_examples=30)
@given(rng=st.randoms(use_true_random=True), odd=st.sets(st.integers(0, 24), max_size=2), rate=st.floats(0.5, 1))
def test_neither_noise_nor_two_odd_nights_are_marked(rng, odd, rate):
    oddities = itertools.repeat(rng.choice([{"rate": 0.0}, {"time": 2}, {"cure_rate": 1.0}, {"cure": "error"}]))
    usual = {"rate": rate, "cure_rate": 0.05}
    assert marks([night(rng, **usual | (next(oddities) if index in odd else {})) for index in range(25)]) == []


def test_a_change_that_is_undone_has_two_marks_and_a_night_with_no_result_shifts_none():
    rng = random.Random(0)
    nights = [
        night(rng, cure_rate=float(20 <= index < 24), cure="error" if index < 5 else "survived") for index in range(50)
    ]
    nights.insert(10, Night(name="other scenarios", started=None, id="", studies=[]))
    assert marks(nights) == [(5, "fix", "unusable"), (21, "fix", "rate"), (25, "fix", "rate")]


@pytest.mark.parametrize("seeds", [5, 10])
@pytest.mark.parametrize(("change", "count"), [({"time": 135}, 0), ({"cure_rate": 0.2}, 0), ({"rate": 0.0}, 1)])
@pytest.mark.parametrize("repeats", [3, 100])
def test_nights_that_repeat_the_same_seeds_are_evidence_only_once(change, count, seeds, repeats):
    rng = random.Random(1)
    before, after = (night(rng, first_seed=0, seeds=seeds, **each) for each in ({}, change))
    assert len(marks([before] * repeats + [after] * repeats)) == count


@given(st.lists(st.integers(0, 20), min_size=6, max_size=13).map(np.array))
def test_the_fit_is_the_best_of_all_step_functions(levels):
    count, penalty = len(levels), np.mean(np.diff(levels) ** 2) * np.log(len(levels))

    def cost(steps):
        parts = np.split(levels, steps)
        return sum(len(part) * part.var() + penalty for part in parts) if min(map(len, parts)) >= 3 else np.inf

    every = (list(steps) for size in range(4) for steps in itertools.combinations(range(3, count - 2), size))
    assert cost(_fitted_steps(levels)) == pytest.approx(min(map(cost, every)))
