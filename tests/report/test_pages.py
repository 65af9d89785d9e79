"""The report in a real browser."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from nanbench import load_results
from nanbench.probe.data.origin import Operand, Origin
from nanbench.report import ci, overview, wording
from nanbench.report.charts import Panel
from nanbench.report.page import write_report
from nanbench.results.comparison import Comparison
from nanbench.results.records import ClaimRecord, ErrorRecord, ExhibitRecord, Findings, HazardRecord
from nanbench.results.verdicts import studies
from support import ROOT, origin, results, trials

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
REFERENCE = ROOT / "reports" / "reference"
HOSTILE = '"><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}} $\\x$ | [a](b) `c` \x1b'


def opened(browser, folder, width=1280):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.requests, page.errors = [], []
    page.on("request", lambda request: page.requests.append(request.url))
    page.on("console", lambda message: page.errors.append(message.text))
    page.goto((folder / "index.html").as_uri())
    return page


def hostile_run():
    claims = [ClaimRecord(statement=HOSTILE, result="refuted", evidence=HOSTILE)]
    exhibits = [ExhibitRecord(title=HOSTILE, caption=HOSTILE, columns=[HOSTILE], rows=[[HOSTILE]])]
    failure = {
        "origin": origin(op=HOSTILE, code=HOSTILE),
        "messages": {"crash": HOSTILE},
        "detections": {HOSTILE: 1, "crash": 6},
        "curves": {"hazard": [(1, 1.0), (2, 3e38)], "score": [(1, -1e308), (2, 1e308)]},
    }
    error = {"reason": HOSTILE, "exception": ErrorRecord(type=HOSTILE, message=HOSTILE, traceback=HOSTILE)}
    return results(
        *(trials("baseline", [5, 6, 7], scenario=name, **failure) for name in (HOSTILE, "second")),
        trials(HOSTILE, ["error"], scenario=HOSTILE, **error),
        **dict.fromkeys(("title", "symptom", "source", "score_name"), HOSTILE),
        **{name: [HOSTILE] for name in ("differences", "speedups")},
        config={HOSTILE: HOSTILE},
        hazard=HazardRecord(name=HOSTILE, limit=5, alarm=2, log_scale=False),
        findings={"cpu": Findings(trials=3, claims=claims, exhibits=exhibits)},
    ).model_copy(update={"commands": [HOSTILE], "unavailable": {HOSTILE: HOSTILE}})


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    write_report(load_results(REFERENCE), folder)
    return folder


@pytest.mark.parametrize("width", [1280, 375])
def test_the_reference_opens_offline_and_fits_the_screen(browser, reference, width):
    page = opened(browser, reference, width)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert (page.requests, page.errors) == ([(reference / "index.html").as_uri()], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("svg").first.bounding_box()["width"] > 250


def test_every_seed_has_a_visible_mark_and_the_overview_has_no_holes(browser, reference):
    page, run = opened(browser, reference), load_results(REFERENCE)
    for status in ("failed", "survived", "contained"):
        assert page.locator(f".time .mark.{status}:visible").count() == sum(t.status == status for t in run.trials)
    assert page.locator(".overview td", has_text="not run").count() == 0
    for link in page.locator(".overview a").all():
        assert page.locator(link.get_attribute("href")).count() == 1
    assert page.get_by_text("This cause is a reconstruction.").count() == 4


def test_the_first_screen_says_what_broke_where_and_what_to_do(browser, tmp_path):
    groups = trials("baseline", [5, 6, 7]), trials("tanh", ["survived"] * 3), trials("clip", [4, 6, 8])
    write_report(results(*groups), tmp_path)
    page = opened(browser, tmp_path)
    for words in ("on 3 of 3 seeds", "exp made NaN at model.py:7", "Apply tanh", "No effect: clip", "CUDA was not run"):
        box = page.get_by_text(words).first.bounding_box()
        assert box["y"] + box["height"] < 800


def test_text_from_scenarios_stays_text_in_the_page(browser, tmp_path):
    write_report(hostile_run(), tmp_path)
    page = opened(browser, tmp_path)
    assert page.locator("script, img").count() == 0
    assert page.locator("h2").first.text_content() == HOSTILE
    assert page.locator(".source .hit").first.text_content() == HOSTILE


def test_text_from_scenarios_stays_text_in_junit_and_markdown():
    comparison = Comparison(results(trials("baseline", [5, 6, 7], scenario=HOSTILE)), hostile_run())
    root = ElementTree.fromstring(ci.junit(comparison))
    assert (root.get("tests"), root.get("failures")) == ("4", "3")
    assert "<script>" in root.find(".//failure").get("message")
    html = MarkdownIt("commonmark").enable("table").render(ci.job_summary(comparison, 1))
    assert not any(tag in html for tag in ("<script", "<img", "<a ", "<code"))
    assert "[a](b) `c`" in html


def test_an_interrupted_run_with_no_trials_renders(tmp_path):
    write_report(results(trials("baseline", [5])).model_copy(update={"trials": []}), tmp_path)
    assert "No trial of this scenario has finished" in (tmp_path / "index.html").read_text()


def test_a_zero_stays_on_a_log_chart():
    points = [(1, 2.0), (10, 0.0), (20, 0.0)]
    panel = Panel([points], (0, 20), log=True, level=None)
    assert panel.draw([(points, True)]) != panel.draw([(points[:2], True)])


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
    assert list(overview.symptom_index(list(studies(results(group))))) == [overview.NO_ERROR]


def test_errors_that_differ_only_in_shapes_are_one_symptom():
    groups = [
        trials("baseline", [5], scenario=name, messages={"crash": f"ValueError: bad (Tensor of shape {shape}):\nnan"})
        for name, shape in (("first", (64, 2)), ("second", (8,)))
    ]
    index = overview.symptom_index(list(studies(results(*groups, trials("baseline", [5], scenario="third")))))
    assert {symptom: list(places) for symptom, places in index.items()} == {
        "ValueError: bad (...)": ["first", "second"],
        overview.NO_ERROR: ["third"],
    }
