"""The rules that tell a cure from a delay, a mask, a stall and luck."""

import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench import Evidence, NotTestable
from nanbench.evidence.precedent import HeadroomForecast, KnownStatement, Runaway
from nanbench.report.reasons import certainty, preference, reason
from nanbench.results.forecast import arrival, is_steady
from nanbench.results.merge import merge
from nanbench.results.records import FollowedRecord, HazardRecord
from nanbench.results.verdicts import with_verdicts
from support import BUDGET, origin, results, study, trials

BASELINE = trials("baseline", [100, 200, 300, 400, 500], learning_rates=[0.1])
SURVIVORS = ["survived"] * 5
UPDATES = range(10, BUDGET + 1, 20)
STATEMENT = KnownStatement("model.py", 6, "forward", "std = log_std.exp()")
HAZARD = HazardRecord(name="largest log_std", limit=44.0, alarm=20.0, log_scale=False)


def curve(value_at):
    return [(update, value_at(update)) for update in UPDATES]


def following(value_at, start=0.0, limit=44.0, is_geometric=False, onset=200, **fields):
    runaway = Runaway(STATEMENT, "log_std", "read", start, limit, is_geometric, onset)
    return FollowedRecord(runaway=runaway, values=curve(value_at), dtype="float32", **fields)


def fix(baseline=BASELINE, scenario=None, **fields):
    return study(baseline, trials("fix", SURVIVORS, updates=BUDGET, **fields), **scenario or {}).arms["fix"]


@given(st.floats(1.1, 10), st.floats(0.7, 2))
def test_a_value_that_moves_as_a_power_of_time_is_forecast_to_within_a_third(lengths, power):
    found = arrival(curve(lambda update: (update / (lengths * BUDGET)) ** power), BUDGET)
    assert found == pytest.approx(lengths * BUDGET, rel=1 / 3)


@pytest.mark.parametrize(
    "trend",
    [
        lambda update: 0.2,
        lambda update: 0.3 * (1 - math.exp(-update / 200)),
        lambda update: min(update / 2000, 0.3),
        lambda update: 0.03 * math.log(update),
        lambda update: 0.3 - update / 5000,
        lambda update: 0.3 * (update > 600),
        lambda update: 0.3 / (1 + math.exp(6 - update / 100)),
    ],
    ids=["flat", "settles", "clamped", "logarithmic", "falls", "steps", "levels off late"],
)
@pytest.mark.parametrize("spread", [0, 0.01, 0.1])
def test_a_harmless_trend_is_never_taken_for_a_delay_and_seldom_doubted(trend, spread):
    noise = random.Random(0)
    curves = [curve(lambda update: trend(update) + noise.gauss(0, spread)) for _ in range(20)]
    soon = [each for each in curves if (arrival(each, BUDGET) or math.inf) < 10 * BUDGET]
    assert not any(is_steady(each, BUDGET) for each in soon)
    assert len(soon) <= (4 if spread < 0.1 else 10)  # in noise of a third of the rise, a late plateau is hard to see


@pytest.mark.parametrize(
    ("followed", "verdict", "said"),
    [
        (following(lambda update: update / 100), "delays", "at about update 4,400"),
        (following(lambda update: update / 500), "inconclusive", "Runs of 4,"),
        (following(lambda update: update / 100 + 2 * math.sin(update)), "inconclusive", "is thin"),
        (following(lambda update: update / 5000), "cures", ""),
        (following(lambda update: min(update / 100, 2)), "cures", ""),
        (following(lambda update: 1 - update / 3000, start=1.0, limit=0.0), "delays", "update 3,000"),
        (following(lambda update: 1 - update / 3000, 1.0, 0.03, is_an_exponential=True), "cures", ""),
        (following(lambda update: 10 ** (-update / 100), 1.0, 1e-30, True), "delays", "update 3,000"),
        (following(lambda update: 10 ** (update / 100), 1.0, 1e19, True), "delays", "update 1,900"),
        (following(lambda update: update / 5), "cures", ""),  # it has passed the baseline's limit unharmed
        (following(lambda update: 10 ** (update / 40), 1.0, 1e10, True), "delays", "update 1,500"),
        (following(lambda update: 1.0, remade_at=120), "masks", "exp at model.py:7 still makes its bad value"),
    ],
)
def test_the_value_and_the_operation_of_the_baseline_are_followed(followed, verdict, said):
    arm = fix(followed=followed)
    assert (arm.verdict, said in reason(arm), arm.study.recommended is arm) == (verdict, True, verdict == "cures")


@pytest.mark.parametrize(
    ("forecast", "verdict"),
    [
        ((900, 2000, True), "delays"),
        ((900, 2000, False), "inconclusive"),
        ((300, 2000, True), "cures"),
        ((800, 900, True), "cures"),
    ],
)
def test_where_no_value_could_be_followed_a_recent_forecast_of_headroom_stands_in(forecast, verdict):
    assert fix(followed=FollowedRecord(headroom=HeadroomForecast("u", *forecast))).verdict == verdict


@pytest.mark.parametrize(("dtype", "verdict"), [("float64", "delays"), ("float32", "inconclusive")])
def test_an_exponent_that_rises_on_past_the_baselines_limit_is_no_cure(dtype, verdict):
    followed = following(lambda update: update / 5)
    runaway = replace(followed.runaway, uses=["exponent"])
    assert fix(followed=followed.model_copy(update={"runaway": runaway, "dtype": dtype})).verdict == verdict


def test_a_learning_rate_of_0_for_one_optimizer_stalls_unless_the_agent_learns():
    assert fix(scenario={"learned_score": None}, score=None, learning_rates=[0.0]).verdict == "stalls"
    assert fix(learning_rates=[0.0]).verdict == "cures"


def test_a_declared_hazard_is_forecast_alike_unless_the_variant_makes_it_harmless():
    arm = fix(scenario={"hazard": HAZARD}, curves={"hazard": curve(lambda update: update / 100)})
    assert (arm.verdict, "the largest log_std is still heading" in reason(arm)) == ("delays", True)
    with pytest.raises(NotTestable, match="forecast"):
        Evidence(arm.study).prevents("fix")
    harmless = [each.model_copy(update={"hazard_is_harmless": True}) for each in arm.scenario.variants]
    assert fix(scenario={"hazard": HAZARD, "variants": harmless}, curves=arm.trials[0].curves).verdict == "cures"


@pytest.mark.parametrize(("count", "verdict"), [(1, "cures"), (2, "inconclusive"), (3, "delays")])
def test_it_takes_most_seeds_to_forecast_a_delay(count, verdict):
    heading = trials("fix", SURVIVORS[:count], updates=BUDGET, followed=following(lambda update: update / 100))
    calm = trials("fix", SURVIVORS[count:], first_seed=count, updates=BUDGET)
    assert study(BASELINE, heading, calm).arms["fix"].verdict == verdict


@pytest.mark.parametrize(("phase", "verdict"), [("env", "masks"), ("forward", "cures")])
def test_an_environment_that_still_gives_the_bad_value_is_masked(phase, verdict):
    born = origin()
    born.phase = phase
    assert fix(trials("baseline", [100] * 5, origin=born), detections={"env_io": 100}).verdict == verdict


@pytest.mark.parametrize(("fields", "verdict"), [({"bad_score_at": 100}, "masks"), ({"has_moved": False}, "stalls")])
def test_a_good_score_does_not_save_one_that_turns_bad_or_weights_that_stand_still(fields, verdict):
    assert fix(**fields).verdict == verdict


@pytest.mark.parametrize(
    ("rate", "fields", "verdict"),
    [
        (0.05, {}, "prevents"),
        (0.01, {}, "inconclusive"),
        (0.01, {"followed": following(lambda update: 0.0, onset=250)}, "inconclusive"),
        (0.01, {"followed": following(lambda update: 0.0, onset=20)}, "prevents"),
        (0.01, {"followed": following(lambda update: update / 5000, onset=20)}, "inconclusive"),
    ],
)
def test_a_lower_learning_rate_must_have_had_time_to_fail(rate, fields, verdict):
    arm = fix(scenario={"learned_score": None}, score=None, learning_rates=[rate], **fields)
    assert (arm.verdict, "Runs of 6,000 updates would" in reason(arm)) == (verdict, verdict == "inconclusive")


def test_a_mistyped_learning_rate_that_fails_at_once_needs_no_long_run_to_be_mended():
    typo = trials("baseline", [2] * 5, learning_rates=[3e4])
    assert fix(typo, {"learned_score": None}, score=None, learning_rates=[3e-4]).verdict == "prevents"


@pytest.mark.parametrize(("has_met_it", "verdict"), [(True, "cures"), (False, "inconclusive")])
def test_on_a_rare_failure_only_the_trace_can_tell_a_fix_from_luck(has_met_it, verdict):
    rare = trials("baseline", [100] * 5 + ["survived"] * 30)
    arm = fix(rare, followed=FollowedRecord(met_the_case=has_met_it))
    assert arm.verdict == verdict
    assert "5 of 35 seeds (5% to 30%), which is too few" in certainty(arm) or "--seeds 49" in reason(arm)
    assert study(rare, trials("fix", ["survived"] * 35)).arms["fix"].verdict == "cures"


def test_the_reader_is_told_how_sure_the_fix_is_and_why_it_is_preferred():
    others = (trials(name, SURVIVORS, updates=BUDGET) for name in ("own", "other", "workaround"))
    found = study(BASELINE, *others)
    assert certainty(found.recommended).endswith("on 5 of 5 seeds, which luck would give about 1 time in 250.")
    assert preference(found) == (
        "own is preferred to other because the scenario gives it as the fix of its fault "
        "and to workaround because a workaround gives something up."
    )


def test_a_stored_verdict_stands_until_its_trials_are_added_to():
    stored = with_verdicts(results(BASELINE, trials("fix", SURVIVORS)))
    stored = stored.model_copy(update={"verdicts": [stored.verdicts[0].model_copy(update={"verdict": "stalls"})]})
    on_a_gpu = results(trials("baseline", [5] * 3, "cuda"), trials("fix", SURVIVORS, "cuda"))
    more = results(trials("fix", SURVIVORS, first_seed=5))
    for other, verdicts in ((on_a_gpu, ["stalls", "cures"]), (more, ["cures"])):
        assert [each.verdict for each in with_verdicts(merge({"a": stored, "b": other})[0]).verdicts] == verdicts
