import pytest

from nanbench.results.comparison import Comparison
from nanbench.results.confirmation import ConfirmedComparison
from nanbench.results.records import FollowedRecord
from support import origin, results, saved, trials

TIMES = [100, 140, 180, 220, 260]
BASELINE, CURE = trials("baseline", TIMES), trials("cure", ["survived"] * 5)
OLD = results(BASELINE, CURE)


PLANTED = [
    (results(trials("baseline", ["survived"] * 5), CURE), "the baseline stopped failing"),
    (results(trials("baseline", [100, *["survived"] * 4]), CURE), "the baseline stopped failing"),
    (results(BASELINE, trials("cure", TIMES)), "no longer cures: 5 of 5"),
    (results(BASELINE, trials("cure", ["contained"] * 3 + ["survived"] * 2)), "no longer cures: 3 of 5"),
    (results(BASELINE, trials("cure", ["survived"] * 5, passed_hazard_limit=True)), "no longer cures"),
    (results(BASELINE, trials("cure", ["survived"] * 5, followed=FollowedRecord(remade_at=9))), "no longer cures"),
    (results(BASELINE, trials("cure", ["survived"] * 5, bad_score_at=9)), "no longer cures"),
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
]


@pytest.mark.parametrize(("new", "finding"), PLANTED)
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


def test_a_changed_setting_and_a_median_that_moved_are_notes():
    old = results(trials("baseline", [40, 50, 60, 70, 80]), trials("baseline", TIMES, scenario="other"))
    moved = trials("baseline", [60, 75, 89, 100, 120])
    comparison = Comparison(old, results(moved, trials("baseline", TIMES, scenario="other"), config={"lr": "0.05"}))
    setting, median = comparison.notes()
    assert (comparison.exit_code, setting) == (0, "For demo and other, the runs differ in: lr 0.1 -> 0.05.")
    assert "fails later (5 of 5 failed, median update 60; now 5 of 5 failed, median update 89)" in median


def test_a_secret_that_an_earlier_release_stored_is_in_no_note():
    old, new = (results(BASELINE, config={"command": f"train --api-key hunter2-abc --lr {lr}"}) for lr in (1, 2))
    (note,) = Comparison(old, new).notes()
    assert ("--lr 2" in note, "hunter2" in note) == (True, False)


def test_only_the_machines_that_ran_a_device_are_its_setup():
    def on(run, **machines):
        return run.model_copy(
            update={"machines": {k: run.environment.model_copy(update=v) for k, v in machines.items()}}
        )

    here, gpu = {"libraries": {"torch": "2.13.0"}}, {"libraries": {"torch": "2.11.0"}, "cpu": "Another", "gpu": "H100"}
    own = trials("baseline", TIMES, machine="here")
    merged = results(own, trials("baseline", TIMES, "cuda", machine="gpu"), libraries={"torch": "2.13.0 / 2.11.0"})
    notes = Comparison(on(merged, here=here, gpu=gpu), on(results(own), here=here)).notes()
    assert list(notes) == ["Only the old run has demo on CUDA."]


def confirmed(old, new, world):
    """Returns the night's comparison and its reruns, where fresh seeds go as the trials of `world` did."""
    reruns = []

    def run_again(rerun):
        reruns.append(rerun)
        fresh = []
        for name in dict.fromkeys(["baseline", *rerun.variants]):
            like = [trial for trial in world.trials if (trial.variant, trial.device) == (name, rerun.device)]
            fresh += [like[seed % len(like)].model_copy(update={"seed": seed}) for seed in rerun.seeds]
        return world.with_trials(fresh)

    return ConfirmedComparison(old, new, run_again), reruns


@pytest.mark.parametrize(("new", "finding"), PLANTED)
def test_a_real_regression_stands_on_fresh_seeds(new, finding):
    comparison, reruns = confirmed(OLD, new, world=new)
    (found,) = comparison.regressions
    assert (finding in found.message, comparison.exit_code, comparison.dismissals) == (True, 1, [])
    assert ("Fresh seeds confirm it" in found.message) == bool(reruns) == (not found.is_certain)


@pytest.mark.parametrize(
    "night",
    [
        results(trials("baseline", [100, 200, *["survived"] * 3]), CURE),
        results(trials("baseline", [500, 600, 700, 800, 900]), CURE),
        results(BASELINE, trials("cure", [*TIMES[:3], "survived", "survived"], first_seed=70)),
        results(BASELINE, trials("cure", ["timeout", *["survived"] * 4])),
    ],
)
def test_an_unlucky_night_is_only_noted(night):
    comparison, (rerun,) = confirmed(OLD, night, world=OLD)
    assert (comparison.exit_code, "Fresh seeds do not confirm it" in next(comparison.notes())) == (0, True)
    assert len(rerun.seeds) == 20 and not {trial.seed for trial in [*OLD.trials, *night.trials]} & set(rerun.seeds)


def test_a_quiet_night_runs_nothing_again():
    comparison, reruns = confirmed(OLD, OLD, world=OLD)
    assert (comparison.exit_code, reruns) == (0, [])


def test_a_finding_that_fresh_seeds_could_not_test_stands():
    night, broken = (results(BASELINE, trials("cure", outcomes)) for outcomes in (TIMES, ["error"]))
    (found,) = confirmed(OLD, night, world=broken)[0].regressions
    assert "Too few trials on fresh seeds" in found.message


def test_a_baseline_must_fail_on_a_device_that_the_reference_lacks():
    night = results(BASELINE, CURE, trials("baseline", ["survived"] * 5, "cuda"))
    (found,) = confirmed(OLD, night, world=night)[0].regressions
    assert (found.subject, "does not fail" in found.message) == ("demo baseline on CUDA", True)
