from types import SimpleNamespace

import pytest

from nanbench import Evidence, Exhibit, NotTestable
from nanbench.results.detections import detector_results, first_to_fire
from nanbench.results.findings import examine
from report_examples import cause, variant
from support import origin, study, trials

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


@pytest.mark.parametrize(
    ("own_score", "recommended", "others"),
    [(55.0, "own", ["good", "better", "workaround"]), (5.0, "better", ["good", "workaround"])],
)
def test_the_scenarios_own_fix_is_recommended_if_it_cures_and_else_the_best_fix(own_score, recommended, others):
    scores = {"own": own_score, "good": 60.0, "better": 70.0, "workaround": 90.0, "control": 99.0}
    found = study(BASELINE, *(trials(name, SURVIVORS, score=score) for name, score in scores.items()))
    assert (found.recommended.variant.name, [arm.variant.name for arm in found.other_cures]) == (recommended, others)
    assert (found.arms["workaround"].verdict, found.arms["control"].verdict) == ("cures", None)


@pytest.mark.parametrize(
    ("answer", "stored", "is_broken"),
    [
        (lambda evidence: f"No: {evidence['baseline'].describe()}.", "No: 5 of 5 failed, median update 300.", False),
        (lambda evidence: evidence["fix"], "This run cannot tell. No trial of fix was usable.", False),
        (lambda evidence: 1 / 0, "", True),
        (None, "", False),
    ],
)
def test_an_exhibit_stores_its_answer(answer, stored, is_broken):
    scenario = SimpleNamespace(claims=(), exhibits=[Exhibit("Does it help?", "", ["A"], lambda _: [[1]], answer)])
    (exhibit,) = examine(scenario, study(BASELINE, trials("fix", ["error"]))).exhibits
    assert (exhibit.answer, exhibit.is_broken) == (stored, is_broken)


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


def test_a_variant_that_was_not_run_is_not_called_unusable():
    evidence = Evidence(study(BASELINE, variants=[variant("baseline", "baseline"), variant("fix")]))
    with pytest.raises(NotTestable, match="No trial of fix was run"):
        evidence["fix"]


def test_the_commonest_root_cause_and_origin_are_shown_for_one_seed():
    traced = [(5, "log"), (2, "exp"), (5, "exp"), (5, "exp")]
    found = study(
        *(
            trials("baseline", [100], first_seed=seed, root_cause=cause(line), origin=origin(op))
            for seed, (line, op) in enumerate(traced)
        )
    )
    assert [found.example_of(group[0]).seed for group in (found.root_causes, found.origins)] == [2, 2]
