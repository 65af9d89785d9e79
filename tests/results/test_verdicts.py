import pytest

from nanbench import Evidence, NotTestable
from nanbench.results.detections import detector_results, first_to_fire
from support import study, trials

BASELINE = trials("baseline", [100, 200, 300, 400, 500])
SURVIVORS = ["survived"] * 5


@pytest.mark.parametrize(
    ("outcomes", "fields", "verdict"),
    [
        (SURVIVORS, {}, "cures"),
        (SURVIVORS, {"score": 49.0}, "stalls"),
        (SURVIVORS, {"score": None}, "stalls"),
        (SURVIVORS, {"passed_hazard_limit": True}, "masks"),
        (["contained", *SURVIVORS[1:]], {}, "masks"),
        ([150, 250, 350, 450, 550], {}, "no_effect"),
        ([600, 700, 800, 900, 950], {}, "delays"),
        ([10, *SURVIVORS[1:]], {}, "delays"),
        ([10, 20, 30, "survived", "survived"], {}, "no_effect"),
        (["survived", "survived", "error", "timeout", "skipped"], {}, "inconclusive"),
    ],
)
def test_the_first_rule_that_matches(outcomes, fields, verdict):
    assert study(BASELINE, trials("fix", outcomes, **fields)).arms["fix"].verdict == verdict


@pytest.mark.parametrize("baseline", [SURVIVORS, [5, 6, "survived", "survived"], [5, 6, "error", "error"]])
def test_nothing_cures_a_baseline_that_did_not_fail(baseline):
    assert study(trials("baseline", baseline), trials("fix", SURVIVORS)).arms["fix"].verdict == "inconclusive"


def test_the_best_scoring_fix_is_recommended_over_any_workaround_or_control():
    scores = {"good": 60.0, "better": 70.0, "workaround": 90.0, "control": 99.0}
    found = study(BASELINE, *(trials(name, SURVIVORS, score=score) for name, score in scores.items()))
    assert found.recommended.variant.name == "better"
    assert (found.arms["workaround"].verdict, found.arms["control"].verdict) == ("cures", None)


def test_a_cure_whose_hazard_raised_the_alarm_is_marked():
    near_misses = trials("fix", SURVIVORS[:2], detections={"hazard": 900})
    assert study(BASELINE, near_misses, trials("fix", SURVIVORS[2:], first_seed=2)).arms["fix"].alarmed == 2


def test_a_claim_about_trials_that_were_not_run_is_not_testable():
    evidence = Evidence(study(BASELINE, trials("fix", ["error"] * 5), trials("few", ["survived"])))
    for name in ("fix", "few"):
        with pytest.raises(NotTestable):
            evidence.prevents(name)


def test_a_variant_that_neither_fails_nor_learns_settles_no_claim():
    evidence = Evidence(study(BASELINE, trials("frozen", SURVIVORS, score=-1.0), trials("fix", SURVIVORS)))
    assert (evidence.prevents("fix").holds, evidence.does_not_prevent("fix").holds) == (True, False)
    for test in (evidence.prevents, evidence.does_not_prevent):
        with pytest.raises(NotTestable, match="frozen the agent neither failed nor learned"):
            test("frozen")


def test_detectors_are_placed_against_the_nan_and_checked_on_cured_runs():
    failures = [
        *trials(
            "baseline", [100, 100], detections={"rare": 10, "early": 90, "gradients": 100, "crash": 101, "io": None}
        ),
        *trials(
            "baseline", [200] * 3, first_seed=2, detections={"early": 170, "gradients": 200, "rare": None, "io": None}
        ),
    ]
    found = study(failures, trials("fix", SURVIVORS, detections={"early": 5, "gradients": None}))
    table = [(r.name, r.median_offset, len(r.offsets), r.false_alarms, r.cured_runs) for r in detector_results(found)]
    assert table == [
        ("rare", -90, 2, 0, 0),
        ("early", -30, 5, 5, 5),
        ("gradients", 0, 5, 0, 5),
        ("crash", 1, 2, 0, 0),
        ("io", None, 0, 0, 0),
    ]
    assert first_to_fire(found).name == "early"
