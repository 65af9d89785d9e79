"""Reading scores as scripts print them."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench.bench.job import CommandReport, Job
from nanbench.bench.trial_record import record_of
from nanbench.evidence.observation import Observation
from nanbench.process.printed_scores import score_in
from support import results, trials

AROUND = ["{}", "{},", "{}]", "{}, loss=2]", "({})", "tensor({}, device='cuda:0')", "'{}'}}", "{}%", "{}."]


@given(st.floats(-1e9, 1e9), st.sampled_from(["", ".2f", ",.1f", ",.0f", "+.3e", "g"]), st.sampled_from(AROUND))
def test_a_number_is_read_whatever_its_format_and_its_surroundings(number, form, around):
    printed = format(number, form)
    assert score_in(re.search(r"reward=(\S+)", f"reward={around.format(printed)}")) == float(printed.replace(",", ""))


@pytest.mark.parametrize(
    ("pattern", "line", "score"),
    [
        (r"reward (\S+)", "reward \N{MINUS SIGN}1.5", -1.5),
        (r"reward (\S+)", "reward -inf,", -math.inf),
        (r"reward (\S+)", "reward shaping is on", None),
        (r"reward ([-\d.]+)", "reward 1.5e-05", 1.5e-5),
        (r"reward (\d+)", "reward 12.75", 12.75),
        (r"reward ([-\d.]+)", "reward 12, length 200", 12),
        (r"^\d+,([-\d.]+),", "7,12,200", 12),
    ],
)
def test_a_pattern_that_stops_short_still_gives_the_number(pattern, line, score):
    assert score_in(re.search(pattern, line)) == score


@pytest.mark.parametrize(
    ("pattern", "line", "said"),
    [
        (r"reward ([-\d.]+)", "reward 1,250.5", "only '1' of '1,250.5'"),
        (r"reward (\S+)", "reward 0,125", "'0,125', which is not a number"),
        (r"reward (\S+)", "reward 1.5k", "'1.5k', which is not a number"),
    ],
)
def test_a_capture_that_could_be_misread_is_refused_with_the_cause(pattern, line, said):
    with pytest.raises(ValueError, match=re.escape(said)):
        score_in(re.search(pattern, line))


@pytest.mark.parametrize(
    ("scores", "update"),
    [("nnn" + "1" * 17, None), ("1n" * 10, None), ("n" * 20, None), ("1" * 19 + "n", None), ("1" * 5 + "n" * 15, 5)],
)
def test_a_printed_score_has_turned_bad_only_if_it_stays_so(scores, update):
    readings = [(index, math.nan if each == "n" else 1.0) for index, each in enumerate(scores)]
    report = CommandReport([Observation(own_updates=20, is_closed=True)], updates=20, readings=readings)
    scenario = results(trials("fix", ["survived"]), learned_score=None).scenarios[0]
    assert record_of(scenario, Job("fix", "cpu", 0, 1.0), report).bad_score_at == update
