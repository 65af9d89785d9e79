"""What a report concludes from its trials. Each conclusion must change when the trials do."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from nanbench.evidence.causes import Candidate, History
from nanbench.report import checks, curves, devices, fix, overview
from nanbench.report.cautions import cautions, harmless_excess
from nanbench.report.charts import Panel, Pen, Series
from nanbench.report.page import render_report
from nanbench.report.sections import sections_of
from nanbench.results.detections import first_to_fire, ranked
from nanbench.results.records import AnswerKey
from nanbench.results.verdicts import studies
from report_examples import HAZARD, KEY, SURVIVORS, cause, line, mark, two_devices, variant
from support import BUDGET, origin, results, study, trials

TIMES = [100, 200, 300, 400, 500]
BASELINE = trials("baseline", TIMES)


def fix_of(outcomes, fields=(), scenario=(), **described):
    variants = [variant("baseline", "baseline"), variant("fix", **described)]
    return study(BASELINE, trials("fix", outcomes, **dict(fields)), variants=variants, **dict(scenario)).arms["fix"]


def failing(scenario="demo", count=4, **detections):
    """Returns failures at update 100. The detectors fire in the order given."""
    order = [name for name, update in detections.items() if update is not None]
    return trials("baseline", [100] * count, scenario=scenario, detections=detections, detection_order=order)


@pytest.mark.parametrize(
    ("traced", "result", "words"),
    [
        (cause(5), "agrees", "in 5 of 5 traced failures"),
        (
            cause(2, chain=()),
            "differs",
            "marks model.py:5 as its fault. The tracer, which never reads the mark, named model.py:2.",
        ),
        (cause(2, chain=(2, 5)), "leads_through", "from there through model.py:5"),
        (cause(2, chain=()), "differs", "in the same function"),
        (cause(2, chain=(), candidates=[Candidate("demo/model.py", 5, "", "")]), "differs", "another candidate"),
    ],
)
def test_the_traced_root_cause_is_held_against_the_answer_key(traced, result, words):
    found = fix.agreement(study(trials("baseline", TIMES, root_cause=traced), answer_key=KEY))
    assert (found.result, words in found.sentence) == (result, True), found


def test_without_a_key_or_a_trace_nothing_is_said_to_agree():
    assert fix.agreement(study(trials("baseline", TIMES, root_cause=cause()))) is None
    assert fix.agreement(study(BASELINE, answer_key=KEY)) is None


@pytest.mark.parametrize(
    ("key", "index", "before", "after"),
    [
        (KEY, 1, "return outputs", "return outputs.tanh()"),
        (KEY, 2, "grad_clip=10.0", "grad_clip=1.0"),
        (AnswerKey(faults=[mark(5)]), 1, "is_bounded=false", "is_bounded=true"),
        (AnswerKey(faults=[mark(5)], fixes=[mark(5)]), 1, "is_bounded=false", "is_bounded=true"),
    ],
)
def test_only_the_scenarios_own_fix_is_shown_as_code(key, index, before, after):
    scenario = two_devices().scenarios[0].model_copy(update={"answer_key": key})
    change = fix.change_of(scenario, scenario.variants[index])
    assert (change.before, change.after) == ([before], [after])


def test_a_fix_that_did_not_cure_is_not_called_the_fix():
    page = render_report(results(BASELINE, trials("tanh", TIMES), answer_key=KEY))
    assert ("No fix in this run cures it." in page, "The fix:" in page, "does not show to cure" in page) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize(("random_score", "count"), [(-10.0, 1), (-30.0, 0), (None, 0)])
def test_surviving_below_a_random_policy_is_pointed_out(random_score, count):
    arm = fix_of([900, *SURVIVORS[1:]], {"score": -20.0}, {"random_score": random_score})
    assert sum("worse than a random policy" in each for each in cautions(arm)) == count


@pytest.mark.parametrize(("setting", "count"), [("40.0", 1), ("none", 0), ("0.0", 0), ("inf", 0), ("false", 0)])
def test_a_baseline_that_already_clips_is_pointed_out(setting, count):
    arm = fix_of(TIMES, scenario={"config": {"max_norm": setting}}, changes={"max_norm": "0.5"}, remedy="clip")
    assert sum(f"already clips, with max_norm={setting}" in each for each in cautions(arm)) == count


def test_a_cure_may_pass_a_limit_that_it_has_made_harmless_and_the_report_says_so():
    fields = {"hazard_peak": 50.0, "curves": {"hazard": line(10, 20, 40, 50)}}
    arm = fix_of(SURVIVORS, fields, {"hazard": HAZARD}, hazard_is_harmless=True)
    assert (arm.verdict, cautions(arm), "not masking" in harmless_excess(arm)) == ("cures", [], True)
    ((_, (chart,)),) = curves.by_device([arm.study])["cpu"]
    assert "harmless here" in chart.legend[-1].label


def test_detectors_are_ranked_by_failures_caught_in_time_then_false_alarms_then_lead():
    fired = {"noisy": 10, "early": 50, "detect_anomaly": 100, "gradients": 100, "weights": 100, "loss": 100}
    quiet = dict.fromkeys(["early", "gradients", "weights", "loss", "env_io"])
    cured = trials("fix", SURVIVORS[:3], detections={**quiet, "noisy": 10})
    cured += trials("fix", SURVIVORS[:1], first_seed=3, detections={**quiet, "noisy": None})
    found = ranked(study(failing(**fired, env_io=None), cured))
    assert [(each.name, len(each.caught), each.false_alarms, each.cured_runs) for each in found] == [
        ("early", 4, 0, 4),
        ("gradients", 4, 0, 4),
        ("detect_anomaly", 4, 0, 0),
        ("noisy", 4, 3, 4),
        ("weights", 0, 0, 4),
        ("loss", 0, 0, 4),
        ("env_io", 0, 0, 4),
    ]


def test_the_advice_names_a_check_then_one_for_what_it_misses_then_one_that_warns_sooner():
    run = results(
        failing("first", headroom=60, detect_anomaly=100, gradients=100, loss=None),
        failing("second", headroom=None, detect_anomaly=100, gradients=100, loss=None),
        failing("third", headroom=None, detect_anomaly=100, gradients=None, loss=100),
    )
    first, second, third = checks.advice(list(studies(run)))
    assert first.sentence.startswith("Add the `gradients` check") and "8 of 12 failures" in first.sentence
    assert "false alarms were not measured" in first.sentence
    assert second.sentence.startswith("It missed 4 failures in third. The `loss` check caught 4 of those")
    assert "`headroom` check warns sooner" in third.sentence and "40 updates before" in third.sentence


def test_a_check_is_not_called_sooner_for_missing_the_failures_with_little_warning():
    firings = [(75, 81), (64, None), (71, 75), (36, 50), (5, 9)]  # medians of 36 and 37.5 updates early
    run = study(
        *(
            trials("baseline", [100], first_seed=seed, detections={"hazard": hazard, "headroom": headroom})
            for seed, (hazard, headroom) in enumerate(firings)
        )
    )
    assert [each.sentence.split("`")[1] for each in checks.advice([run])] == ["hazard"]
    assert first_to_fire(run).name == "hazard"


def test_a_check_that_fires_in_every_run_is_not_advised_however_early():
    cured = trials("fix", SURVIVORS, detections={"noisy": 1, "gradients": None})
    (advice,) = checks.advice([study(failing(noisy=1, gradients=100), cured)])
    assert advice.sentence.startswith("Add the `gradients` check")


def test_no_check_is_recommended_when_all_are_too_late():
    (advice,) = checks.advice([study(failing(weights=100, crash=101))])
    assert advice.sentence.startswith("No check caught")


@pytest.mark.parametrize("name", ["env_io", "policy_output", "loss", "gradients"])
def test_the_line_to_add_passes_finite_values_and_stops_at_nan(name):
    def run(value):
        model = torch.nn.Linear(2, 1)
        log_probs = value * model(torch.ones(3, 2))
        log_probs.sum().backward()
        step = {"observation": np.array([0.0, value]), "reward": 1.0, "action": 0}
        exec(checks.CODE[name], {"np": np, "model": model, "log_probs": log_probs, "loss": log_probs.sum(), **step})

    run(1.0)
    with pytest.raises(AssertionError):
        run(float("nan"))


@pytest.mark.parametrize(
    ("on_cuda", "fix_on_cuda", "words"),
    [
        ([110, 190, 320, 380, 510], SURVIVORS, "do not differ beyond what seeds explain"),
        (
            [600, 700, 800, 900, 950],
            SURVIVORS,
            "On CUDA the baseline failed on 5 of 5 seeds, at a median of update 800",
        ),
        (SURVIVORS, SURVIVORS, "On CUDA the baseline failed on 0 of 5 seeds."),
        (TIMES, ["contained"] * 5, 'Apply fix (fix) is judged "cures" on CPU and "masks" on CUDA'),
        ([100, "error", "error"], SURVIVORS, "cannot be compared"),
    ],
)
def test_the_devices_are_compared(on_cuda, fix_on_cuda, words):
    run = results(
        BASELINE, trials("fix", SURVIVORS), trials("baseline", on_cuda, "cuda"), trials("fix", fix_on_cuda, "cuda")
    )
    assert words in devices.comparison(*studies(run))


@pytest.mark.parametrize(("number", "code", "differs"), [(5, "x  # a note", False), (9, "x", False), (9, "y", True)])
def test_the_line_to_change_differs_between_devices_only_if_its_number_and_its_text_do(number, code, differs):
    on_cpu = trials("baseline", TIMES, root_cause=replace(cause(), code="x"))
    on_cuda = trials("baseline", TIMES, "cuda", root_cause=replace(cause(number), code=code))
    assert bool(devices.differences(*studies(results(on_cpu, on_cuda)))) == differs


@pytest.mark.parametrize(("clipped", "words"), [(TIMES, "cured none of 1"), (SURVIVORS, "cured 1 of 1")])
def test_the_overviews_findings_follow_the_trials(clipped, words):
    variants = [variant("baseline", "baseline"), variant("tanh"), variant("clip", remedy="clip")]
    unreproduced = trials("baseline", SURVIVORS, scenario="other")
    run = results(BASELINE, trials("tanh", SURVIVORS), trials("clip", clipped), unreproduced, variants=variants)
    assert [each.claim for each in overview.conclusions(sections_of(run))] == [
        "The failure was reproduced in 1 of 2 scenarios, and a fix cured 1.",
        f"Clipping gradients {words} scenario.",
        "The check to add is `gradients`, which caught 5 of 5 failures in time.",
    ]


def test_a_fix_with_no_score_is_not_counted_as_a_cure():
    run = results(BASELINE, trials("fix", SURVIVORS, score=None), learned_score=None)
    assert overview.conclusions(sections_of(run))[0].claim.endswith("and a fix cured or prevented 1.")


def test_a_value_that_only_arrived_is_not_said_to_be_made_there():
    made, arrived = origin(line=7), replace(origin(line=9), cause="entered")
    run = results(
        trials("baseline", TIMES, root_cause=cause(), origin=made),
        trials("baseline", TIMES, scenario="other", root_cause=cause(), origin=arrived),
    )
    page = render_report(run)
    assert "In 1 of 2 scenarios, the traced root cause is not" in page
    assert "Of the others, in 1 the birth or the line was not seen." in page
    assert ("is born at model.py:7" in page, "is born at model.py:9" in page) == (True, False)


@given(st.lists(st.integers(1, BUDGET) | st.just("survived"), min_size=1, max_size=12))
def test_the_survival_curve_is_the_kaplan_meier_estimate(outcomes):
    failures = [each for each in outcomes if each != "survived"]
    data = scipy.stats.CensoredData(uncensored=failures, right=[BUDGET] * outcomes.count("survived"))
    estimate, steps = scipy.stats.ecdf(data).sf, curves.survival_steps(study(trials("baseline", outcomes)).baseline)
    assert (steps[0], steps[-1][0]) == ((0, 100), BUDGET)
    for update, percent in dict(steps).items():
        assert percent == pytest.approx(100 * estimate.evaluate(update), abs=1e-9)


def test_variants_with_the_same_survival_share_a_line_and_controls_have_none():
    groups = [trials(name, TIMES) for name in ("clip", "control")] + [trials("tanh", SURVIVORS)]
    found = curves.survival(study(BASELINE, *groups))
    assert [[arm.variant.name for arm in arms] for _, arms in found.groups] == [["baseline", "clip"], ["tanh"]]


def test_charts_with_no_line_are_left_out():
    at_once = trials("baseline", [1, 1, 1], curves={"gradient_norm": [(1, 2.0)]})
    rows = curves.by_device([study(at_once, trials("fix", SURVIVORS, curves={"score": line(1, 2, 3, 4)}))])["cpu"]
    assert [(arm.variant.name, len(charts)) for arm, charts in rows] == [("fix", 1)]


def test_a_score_chart_gives_the_score_that_the_verdict_uses():
    arm = fix_of(SURVIVORS, {"score": 318.0, "curves": {"score": line(10, 50, 120, 181)}})
    ((_, (chart,)),) = curves.by_device([arm.study])["cpu"]
    assert (chart.y_label, chart.legend[1].label) == ("return in training", "final score")
    assert chart.caption == "The median final score, which the verdict uses, is 318."


@pytest.mark.parametrize(("seeds", "is_said"), [(5, False), (10, False), (11, True)])
def test_the_first_ten_are_spoken_of_only_when_there_are_more(seeds, is_said):
    page = render_report(results(trials("baseline", [900] * seeds, curves={"score": line(1, 2, 3, 4)})))
    assert ("the first 10" in page) == is_said


@pytest.mark.parametrize("sign", [1, -1])
def test_a_zero_stays_on_a_log_chart(sign):
    points, pen = [(1, sign * 2.0), (10, 0.0), (20, 0.0)], Pen("a run", "red")
    panel = Panel("norm", [Series(points, pen)], (0, 20), log=True)
    assert panel.draw("a", [Series(points, pen)]).svg != panel.draw("a", [Series(points[:2], pen)]).svg


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ([0.1, 5e3, 3e35], "x, log scale"),
        ([-0.1, -5e3, -3e35], "absolute value of x, log scale"),
        ([-0.1, 5e3, -3e35], "absolute value of x, log scale"),
        ([2, 0.5, -1], "x"),
    ],
)
def test_a_value_that_grows_by_decades_gets_a_log_axis_whatever_its_sign(values, label):
    assert curves.history_chart("growth", History("x", list(enumerate(values)))).y_label == label


@pytest.mark.parametrize(("code", "differs"), [("std = log_std.exp()", False), ("std = log_std.expm1()", True)])
def test_a_line_that_another_release_has_only_moved_is_no_difference_between_devices(code, differs):
    run = results(trials("baseline", TIMES), trials("baseline", TIMES, "cuda", origin=origin(line=8, code=code)))
    assert bool(devices.differences(*studies(run))) == differs
