"""Judging a fix where no `learned_score` was given, and where its trials are a command's."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanbench import InputError
from nanbench.report.cautions import cautions
from nanbench.report.headline import evidence_for, how_it_was_judged
from nanbench.report.page import render_report
from nanbench.results.comparison import Comparison
from nanbench.results.merge import merge, with_scenario
from nanbench.results.records import CommandRecord
from nanbench.results.scores import in_parts, summarise
from support import results, study, trials

COMMAND = CommandRecord(line="python a.py", budget=None, score_pattern="", shifts_seeds=True, is_verification=True)
UNDECLARED = {"learned_score": None, "command": COMMAND}


def scored(variant, outcome, runs, updates=900, **fields):
    made = []
    for seed, readings in enumerate(runs):
        scores = summarise(readings)
        score = scores and scores.last
        made += trials(variant, [outcome], first_seed=seed, scores=scores, score=score, updates=updates, **fields)
    return made


def judged(before, after, **fields):
    return study(scored("baseline", 100, before), scored("fix", "survived", after, **fields), **UNDECLARED).arms["fix"]


@given(st.lists(st.floats(-3e38, 3e38), min_size=1, max_size=300))
def test_a_summary_lies_within_its_readings(readings):
    parts, scores = in_parts(readings, 10), summarise(readings)
    assert [each for part in parts for each in part] == readings
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert min(readings) <= min(scores.first, scores.last) <= max(scores.first, scores.last) <= scores.best
    assert (scores.best <= max(readings), scores.margin >= 0) == (True, True)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([0, 50, 100], [0, 100], "cures"),
        ([0, 50, 100], [0, 96], "cures"),
        ([0, 50, 100], [0, 94], "stalls"),
        ([0, 50, 100], [100, 0], "stalls"),
        ([0, 25, 50, 75, 100, -500], [0, 0], "stalls"),
        ([-900, -200], [-900, -210], "cures"),
        ([], [0, 100], "cures"),
        ([5, 5], [5, 5], "prevents"),
        ([5, 5], [5, 6], "cures"),
        ([5], [5, 0], "stalls"),
        ([100, 100], [0, 0], "stalls"),
        ([0, 100], [], "prevents"),
        ([], [], "prevents"),
    ],
)
def test_a_cure_scores_no_worse_than_the_baseline_did_at_its_best(before, after, verdict):
    assert judged([before] * 3, [after] * 3).verdict == verdict


@pytest.mark.parametrize(("level", "verdict"), [(100, "cures"), (50, "stalls")])
def test_noise_seldom_decides_the_verdict(level, verdict):
    noise = random.Random(0)

    def runs(top):
        return [[top * min(1, step / 30) + noise.gauss(0, 30) for step in range(200)] for _ in range(5)]

    assert sum(judged(runs(100), runs(level)).verdict == verdict for _ in range(40)) >= 38


@pytest.mark.parametrize("readings", [4, 8, 15])
def test_a_few_noisy_episodes_neither_condemn_a_fix_nor_hide_a_stall(readings):
    noise = random.Random(0)

    def runs(top):
        return [[top * step / readings + noise.gauss(0, 20) for step in range(readings)] for _ in range(5)]

    assert sum(judged(runs(0), runs(0)).verdict == "prevents" for _ in range(40)) >= 36
    assert sum(judged(runs(0), runs(300)).verdict == "cures" for _ in range(40)) >= 38
    assert sum(judged(runs(300), runs(0)).verdict == "stalls" for _ in range(40)) >= 38


@pytest.mark.parametrize("episodes", [1, 2, 5])
def test_the_noise_of_an_untrained_policy_is_no_bar(episodes):
    noise = random.Random(0)

    def runs(top, count):
        return [[top * step / count + noise.gauss(0, 20) for step in range(count)] for _ in range(3)]

    for top, verdict in ((0, "prevents"), (100, "cures")):
        assert sum(judged(runs(0, episodes), runs(top, 200)).verdict == verdict for _ in range(60)) >= 51


def test_the_reader_is_told_how_the_score_was_judged():
    flat, learned = judged([[5, 5]] * 3, [[5, 5]] * 3), judged([[0, 100]] * 3, [[0, 100]] * 3)
    assert ("is no bar" in how_it_was_judged(flat.study), "did not clearly rise" in evidence_for(flat)) == (True, True)
    assert "must reach a median of 95," in how_it_was_judged(learned.study)


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({"updates": 99}, "inconclusive"),
        ({"updates": 100}, "prevents"),
        ({"updates": 9, "env_steps": 5000}, "prevents"),
    ],
)
def test_runs_that_end_before_the_baseline_fails_prove_nothing(fields, verdict):
    assert judged([[]] * 3, [[]] * 3, **fields).verdict == verdict


def test_a_change_or_a_seed_that_does_nothing_is_pointed_out():
    same = {"curves": {"gradient_norm": [(1, 2.0)]}}
    alike = study(trials("baseline", [5] * 3, **same), trials("fix", [5] * 3, **same), **UNDECLARED)
    assert "reaches the training" in cautions(alike.baseline)[0]
    assert "reaches the code" in cautions(alike.arms["fix"])[0]
    unlike = study(trials("baseline", [5, 6, 7], **same), trials("fix", [5, 6, 8], **same), **UNDECLARED)
    assert cautions(unlike.baseline) + cautions(unlike.arms["fix"]) == []


def run_with(patch, outcome="survived", name="fix"):
    run = results(scored("baseline", 100, [[]] * 5, 100), scored(name, outcome, [[]] * 5), **UNDECLARED)
    baseline, fix = run.scenarios[0].variants
    scenario = run.scenarios[0].model_copy(update={"variants": [baseline, fix.model_copy(update={"patch": patch})]})
    return run.model_copy(update={"scenarios": [scenario]})


def test_the_trials_of_a_patch_that_has_changed_are_kept_under_another_name():
    assert with_scenario(run_with("old"), run_with("old").scenarios[0]) == run_with("old")
    updated = with_scenario(run_with("old"), run_with("new").scenarios[0])
    assert {each.name: each.patch for each in updated.scenarios[0].variants[1:]} == {"fix": "new", "fix.1": "old"}
    assert {trial.variant for trial in updated.trials} == {"baseline", "fix.1"}
    assert "in an earlier version" in render_report(updated)


def test_merging_joins_variants_and_measures_the_budget_but_never_mixes_two_patches():
    merged, _ = merge({"a": run_with("a"), "b": run_with("b", name="other")})
    assert ([each.name for each in merged.scenarios[0].variants], merged.scenarios[0].budget) == (
        ["baseline", "fix", "other"],
        900,
    )
    with pytest.raises(InputError, match="its variant fix"):
        merge({"a": run_with("a"), "b": run_with("b")})


def test_compare_finds_a_fix_that_no_longer_prevents_it():
    assert Comparison(run_with("a"), run_with("a")).regressions == []
    (found,) = Comparison(run_with("a"), run_with("b", "contained")).regressions
    assert (found.message.startswith("it no longer prevents"), found.differences) == (True, ("fix's patch changed",))
