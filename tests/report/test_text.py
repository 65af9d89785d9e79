"""The words that reports, the terminal and CI systems show."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from nanbench.analysis.causes.chains import movement
from nanbench.cli.summary import show_results
from nanbench.evidence.causes import Link
from nanbench.evidence.origin import Operand, Origin, PathStep
from nanbench.report import ci, path, symptoms, wording
from nanbench.results.comparison import Comparison
from nanbench.results.verdicts import studies
from report_examples import HOSTILE, cause, hostile_run, variant
from support import results, trials


def test_text_from_scenarios_stays_text_in_junit_and_markdown():
    comparison = Comparison(results(trials("baseline", [5, 6, 7], scenario=HOSTILE)), hostile_run())
    root = ElementTree.fromstring(ci.junit(comparison))
    assert (root.get("tests"), root.get("failures")) == ("4", "3")
    assert "<script>" in root.find(".//failure").get("message")
    html = MarkdownIt("commonmark").enable("table").render(ci.job_summary(comparison, 1))
    assert not any(tag in html for tag in ("<script", "<img", "<a ", "<code"))
    assert "[a](b) `c`" in html


@pytest.mark.parametrize(
    ("birth", "operands", "line"),
    [
        (
            {"op": "sqrt", "phase": "backward", "derivative_op": "div"},
            [("self", [4], "1"), ("other", [4], "0")],
            "in its derivative, numerator = 1; divisor = 0",
        ),
        ({"op": "std"}, [("self", [1], "1.4")], "input = 1.4 (its only element)"),
        ({"op": "mean"}, [("self", [0], None)], "input is empty"),
        ({"op": "numpy.divide"}, [("t", [], "21"), ("other", [400], None, "0", "3")], "t = 21; other from 0 to 3"),
    ],
)
def test_inputs_are_named_for_a_reader(birth, operands, line):
    inputs = [Operand(name, "float32", *rest) for name, *rest in operands]
    assert wording.inputs(Origin(**{"file": "train.py", "line": 1, "phase": "forward", **birth}, inputs=inputs)) == line


def test_what_only_nanbench_prints_is_no_symptom():
    group = trials("baseline", [5], messages={"headroom": "By update 3, `x` grew", "gradient_spike": "It was 9"})
    assert list(symptoms.symptom_index(list(studies(results(group))))) == [symptoms.NO_ERROR]


def test_errors_that_differ_only_in_shapes_are_one_symptom():
    groups = [
        trials("baseline", [5], scenario=name, messages={"crash": f"ValueError: bad (Tensor of shape {shape}):\nnan"})
        for name, shape in (("first", (64, 2)), ("second", (8,)))
    ]
    index = symptoms.symptom_index(list(studies(results(*groups, trials("baseline", [5], scenario="third")))))
    assert {symptom: list(places) for symptom, places in index.items()} == {
        "ValueError: bad (...)": ["first", "second"],
        symptoms.NO_ERROR: ["third"],
    }


@pytest.mark.parametrize(("updates", "words"), [(4, "4 updates late"), (-1, "1 update early"), (0, "same update")])
def test_a_lead_has_its_unit(updates, words):
    assert wording.lead(updates) == words


@pytest.mark.parametrize(
    ("early", "end", "verb"),
    [(0.5, 44, "grew"), (0.5, 1e-30, "fell"), (-0.5, -90, "fell"), (-0.5, -3e35, "grew in size")],
)
def test_a_value_that_explodes_below_0_is_not_said_to_fall(early, end, verb):
    assert movement(Link("train.py", 1, "x", "", early, 1, end, 100)).startswith(f"`x` {verb} from")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("It fails later with grad_clip_1.", ["grad_clip_1"]),
        ("The unfused kernel is slower.", []),
        ("unfused: 5 of 5 failed, as did the baseline.", ["unfused"]),
        ("No trial of unfused was run.", ["unfused"]),
    ],
)
def test_an_ordinary_word_is_not_taken_for_a_variant(text, names):
    variants = [variant("baseline", "baseline"), variant("unfused"), variant("grad_clip_1"), variant("grad_clip")]
    assert [each.name for each in wording.variants_named(text, variants)] == names


def test_a_path_lists_only_real_operations():
    steps = [
        PathStep(op, "train.py", line, "", "forward", 3, "nan")
        for op, line in (("python", 2), ("input", 3), ("mul", 3))
    ]
    stops = path.path_lines(Origin("log", "train.py", 1, "forward", path=steps))
    assert [stop.operations for stop in stops] == [["log"], [], ["mul"]]


@pytest.mark.parametrize(
    ("detections", "is_said"), [({"loss": 40}, True), ({"loss": 100}, False), ({"hazard": 40}, False)]
)
def test_a_non_finite_value_before_the_origin_is_pointed_out(detections, is_said):
    born = Origin("log", "train.py", 1, "forward", update=100)
    (trial,) = trials("baseline", [100], origin=born, detections=detections)
    assert ("first non-finite value, which `loss` met at update 40" in path.note_on_earlier_value(trial)) == is_said


@pytest.mark.parametrize(
    ("outcomes", "labels"),
    [
        ([5, 6, 7], ["The line to change", "What to try", "From there to the failure"]),
        (["survived"] * 3, ["The line to change", "From there to the failure"]),
    ],
)
def test_an_edit_is_printed_right_after_its_line_unless_a_fix_has_cured_the_run(capsys, outcomes, labels):
    show_results(results(trials("baseline", [5, 6, 7], root_cause=cause()), trials("fix", outcomes)))
    printed = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert printed[printed.index(labels[0]) :][: len(labels)] == labels
