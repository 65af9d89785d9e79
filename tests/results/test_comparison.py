import pytest

from nanbench.results.comparison import Comparison
from support import origin, results, saved, trials

TIMES = [100, 140, 180, 220, 260]
BASELINE, CURE = trials("baseline", TIMES), trials("cure", ["survived"] * 5)
OLD = results(BASELINE, CURE)


@pytest.mark.parametrize(
    ("new", "finding"),
    [
        (results(trials("baseline", ["survived"] * 5), CURE), "the baseline stopped failing"),
        (results(trials("baseline", [100, *["survived"] * 4]), CURE), "the baseline stopped failing"),
        (results(BASELINE, trials("cure", TIMES)), "no longer cures: 5 of 5"),
        (results(BASELINE, trials("cure", ["contained"] * 3 + ["survived"] * 2)), "no longer cures: 3 of 5"),
        (results(BASELINE, trials("cure", ["survived"] * 5, passed_hazard_limit=True)), "no longer cures"),
        (results(BASELINE, trials("cure", ["survived"] * 5, score=3.0)), "score fell"),
        (results(BASELINE, trials("cure", ["error", *["survived"] * 4])), "1 of 5 trials now end in an error"),
        (results(trials("baseline", ["skipped"] * 5), CURE), "now are skipped: reason for skipped"),
        (results(BASELINE, CURE, trials("baseline", ["error"] * 5, "cuda")), "now end in an error"),
        (results(trials("baseline", [500, 600, 700, 800, 900]), CURE), "time-to-NaN changed"),
        (results(trials("baseline", [1, 1, 1, 1, 1]), CURE), "time-to-NaN changed"),
        (results(trials("baseline", TIMES, origin=origin("log")), CURE), "the origin changed from exp"),
        (results(trials("baseline", TIMES, origin=origin(code="other()")), CURE), "the origin changed"),
        (results(trials("baseline", TIMES, origin=None), CURE), "to not established"),
        (
            results(trials("baseline", TIMES, scenario="other")).model_copy(update={"unavailable": {"demo": "no ray"}}),
            "no ray",
        ),
    ],
)
def test_a_regression_is_found(new, finding):
    comparison = Comparison(OLD, new)
    (found,) = comparison.regressions
    assert finding in found.message
    assert comparison.exit_code == 1


@pytest.mark.parametrize(
    "new",
    [
        OLD,
        results(trials("baseline", [90, 300, 150, 700, 400], first_seed=50), CURE),
        results(trials("baseline", [*TIMES[:4], "survived"]), CURE),
        results(trials("baseline", [time + 170 for time in TIMES]), CURE),
        results(trials("baseline", TIMES, origin=origin(line=99)), CURE),
        results(BASELINE[:3], trials("baseline", [5, 6], first_seed=3, origin=origin("log")), CURE),
        results(BASELINE),
    ],
)
def test_what_seeds_or_a_moved_line_explain_is_not(new):
    assert Comparison(OLD, new).exit_code == 0


def test_three_seeds_are_enough_when_all_of_them_change():
    old, new = (results(trials("baseline", outcomes)) for outcomes in (TIMES[:3], ["survived"] * 3))
    assert Comparison(old, new).exit_code == 1


def test_a_shorter_budget_is_not_taken_for_earlier_failures():
    old = results(BASELINE, trials("slow", [900, 950, *["survived"] * 8]))
    assert not Comparison(old, results(BASELINE, trials("slow", ["survived"] * 10), budget=300)).regressions


def test_a_changed_verdict_within_chance_is_a_note():
    comparison = Comparison(OLD, results(BASELINE, trials("cure", [900, *["survived"] * 4])))
    assert comparison.exit_code == 0
    assert "went from cures to delays" in next(comparison.notes())


def test_the_command_lists_differences_beside_each_finding(cli, tmp_path):
    new = results(trials("baseline", ["survived"] * 5), CURE, config={"lr": "0.01"}, libraries={"torch": "2.16.0"})
    old = saved(tmp_path / "old", OLD)
    code, output, _ = cli("compare", old, saved(tmp_path / "new", new))
    assert code == 1
    assert "lr 0.1 -> 0.01; torch 2.13.0 -> 2.16.0" in output.splitlines()[1]
    assert cli("compare", old, old)[0] == 0
    assert cli("compare", old, saved(tmp_path / "other", results(trials("baseline", TIMES, scenario="other"))))[0] == 3
