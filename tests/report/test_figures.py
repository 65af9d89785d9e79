"""Each figure that a page shows, held against the stored records of the whole reference."""

import json
import re
import statistics
from collections import defaultdict

import pytest

from nanbench.report import curves, headline, path, reasons
from nanbench.report.cautions import cautions
from nanbench.report.charts import Panel, Pen, Series
from nanbench.report.wording import lead, number
from nanbench.results.verdicts import studies
from report_examples import RUNS, SURVIVORS, line
from support import ROOT, study, trials

in_a_browser = pytest.mark.xdist_group("browser")
pytestmark = pytest.mark.slow
CAPTIONS = """() => [...document.querySelectorAll(".scenario .charts")].flatMap(row => {
  let title = row; while (title.tagName != "H3") title = title.previousElementSibling;
  const device = row.closest(".device").querySelector(".device-name").textContent.slice(3).toLowerCase();
  return [...row.children].map(chart => [row.closest(".page").id, title.querySelector("code").textContent, device,
    chart.querySelector(".y-label").textContent, chart.querySelector("figcaption > p:last-child").textContent]);
})"""
TIMELINES = """() => [...document.querySelectorAll(".timeline .variant")].map(variant => [
  variant.querySelector("a").hash, [...variant.children].map(strip => [
    strip.querySelector("code").textContent, [...strip.querySelectorAll(".figure")].map(each => each.textContent),
    [...strip.querySelectorAll(".track .mark")].map(mark => [mark.title, parseFloat(mark.style.left)])])])"""
PICTURE = """name => [...document.querySelectorAll(`.${name} tbody tr`)].map(row =>
  [...row.children].map(cell => cell.textContent))"""


@pytest.fixture(scope="module")
def stored():
    """The reference's usable trials as plain JSON, by scenario, variant and device."""
    grouped = defaultdict(list)
    for trial in json.loads((ROOT / "reports" / "reference" / "results.json").read_text())["trials"]:
        if trial["status"] in ("failed", "contained", "survived"):
            trial["failed_at"] = trial["time_to_nan"]["updates"] if trial["status"] == "failed" else None
            grouped[trial["scenario"], trial["variant"], trial["device"]].append(trial)
    return grouped


def leads(own, check):
    fired = [trial for trial in own if trial["failed_at"] and trial["detections"].get(check) is not None]
    return [trial["detections"][check] - trial["failed_at"] for trial in fired]


@in_a_browser
def test_every_number_under_a_curve_is_that_of_the_trials_records(read, reports, stored):
    captions = read(reports["reference"]).page.evaluate(CAPTIONS)
    for *key, label, caption in captions:
        own = stored[tuple(key)]
        if label.startswith("raw gradient norm"):
            values = [max(y for _, y in points) for trial in own if (points := trial["curves"].get("gradient_norm"))]
            bad = sum(trial["bad_gradient_updates"] for trial in own if trial["status"] == "contained")
            assert (f"{bad:,} had non-finite gradients" in caption) == (bad > 0)
        elif "in training" in label:
            values = [trial["score"] for trial in own if trial["status"] != "failed" and trial["score"] is not None]
        else:
            values = [trial["hazard_peak"] for trial in own if trial["hazard_peak"] is not None]
            drawn = [max(y for _, y in points) for trial in own if (points := trial["curves"].get("hazard"))]
            assert "is over" in caption or statistics.median(drawn) == statistics.median(values)
        expected = rf"is (over )?{re.escape(number(statistics.median(values)))}\.( |$)" if values else "^No run has"
        assert re.search(expected, caption), (key, label, caption)
    assert len(captions) > 200


def test_every_curve_is_drawn_whole_and_crossed_at_its_failure(monkeypatch, stored):
    drawn = {}
    monkeypatch.setattr(Panel, "draw", lambda panel, name, lines, caption="": drawn.update({name: lines}))
    for each in studies(RUNS["reference"]()):
        curves.by_device([each])
    for name, lines in drawn.items():
        scenario, device, variant, curve = name.split()
        own = [trial for trial in stored[scenario, variant, device] if trial["curves"].get(curve)]
        expected = [(list(map(tuple, trial["curves"][curve])), trial["failed_at"]) for trial in own]
        assert [(each.points, each.failed_at) for each in lines[: len(own)]] == expected
    assert len(drawn) > 200


def test_the_cross_is_at_the_failure_and_not_at_the_end_of_the_line():
    points, pen = [(0, 1.0), (100, 1.0)], Pen("failed", "red", marker="x")
    panel = Panel("x", [Series(points, pen)], (0, 100), log=False)
    svgs = (panel.draw("a", [Series(points, pen, at)]).svg for at in (0, 25, 100))
    start, quarter, end = (float(re.findall(r'<use [^>]*x="([\d.]+)"', svg)[-1]) for svg in svgs)
    assert (quarter - start) / (end - start) == pytest.approx(0.25, abs=0.01)


@in_a_browser
def test_the_timeline_has_every_failure_and_firing_in_its_place(read, reports, stored):
    shown, places = set(), defaultdict(set)
    for address, (failures, *lanes) in read(reports["reference"]).page.evaluate(TIMELINES):
        scenario, _, variant, device = address[1:].split("--")
        own = stored.get((scenario, variant, device), [])
        failed = [trial for trial in own if trial["failed_at"]]
        assert failures[1][0] == f"{len(failed)}/{len(own)}"
        assert [title.split(", ")[0] for title, _ in failures[2]] == [
            f"seed {trial['seed']}: failed at update {trial['failed_at']:,}" for trial in failed
        ]
        places[scenario] |= {(trial["failed_at"], x) for trial, (_, x) in zip(failed, failures[2], strict=True)}
        for names, (count, median, early), marks in lanes:
            for check in names.split(", "):
                shown.add((scenario, variant, device, check))
                fired = {t["seed"]: t["detections"][check] for t in own if t["detections"].get(check) is not None}
                assert [title for title, _ in marks] == [f"seed {seed}: update {at:,}" for seed, at in fired.items()]
                assert count == f"{len(fired)}/{len(own)}"
                assert median == (number(statistics.median(fired.values())) if len(fired) == len(own) else "-")
                assert early == (lead(statistics.median(leads(own, check))) if leads(own, check) else "")
                places[scenario] |= {(at, x) for at, (_, x) in zip(fired.values(), marks, strict=True)}
    firings = ((*key, *each) for key, own in stored.items() for trial in own for each in trial["detections"].items())
    assert shown == {each[:4] for each in firings if each[4] is not None}
    for pairs in places.values():  # one axis for all of a scenario
        positions = [x for _, x in sorted(pairs)]
        assert len(dict(pairs)) == len(pairs) and positions == sorted(positions) and positions[-1] <= 100


@in_a_browser
def test_the_picture_agrees_with_the_findings_beside_it_and_with_the_records(read, reports, stored):
    reader = read(reports["reference"])
    page, findings = reader.page, reader.page.locator(".findings").inner_text()
    columns = list(zip(*page.evaluate(PICTURE, "fixes"), strict=True))
    assert f"a fix cured or prevented {columns[1].count('cures') + columns[1].count('prevents')}." in findings
    for words, cells in zip(("gradients", "rate", "updates"), columns[2:], strict=True):
        hidden = f", and hid the fault in {cells.count('masks')}" if "masks" in cells else ""
        assert f"{words} cured {cells.count('cures') or 'none'} of {len(cells)} scenarios{hidden}." in findings
    checks = page.locator(".leads thead th").all_text_contents()
    cells = [(name, *each) for name, *row in page.evaluate(PICTURE, "leads") for each in zip(checks, row, strict=True)]
    numbered = [each for each in cells if each[2][:1].isdigit()]
    for scenario, check, text in numbered:
        assert text == number(abs(statistics.median(leads(stored[scenario, "baseline", "cpu"], check))))
    assert len(numbered) > 20
    assert all(map(reader.is_on_screen, (page.locator(".picture figcaption"), page.locator(".findings li").last)))
    assert max(len(each.split()) for each in page.locator(".findings li").all_inner_texts()) <= 20


def test_the_path_of_every_failure_ends_at_the_update_of_that_failure():
    failures = [trial for trial in RUNS["reference"]().trials if trial.failed_at]
    for trial in failures:
        assert re.search(r"update ([\d,]*\d)", path.failure_in_trial(trial)[0])[1] == f"{trial.failed_at:,}"
    assert len(failures) > 500


@in_a_browser
def test_a_value_that_is_born_before_the_failure_has_both_moments_and_neither_is_called_the_nan(read, reports, stored):
    page = read(reports["reference"], "ppo_logstd--origin").page
    shown = page.locator("#ppo_logstd--origin + .devices .device").first.inner_text()
    trial = stored["ppo_logstd", "baseline", "cpu"][int(re.search(r"failure of seed (\d+)", shown)[1])]
    born, failed = trial["origin"]["update"], trial["failed_at"]
    assert f"the failure, at update {failed}" in shown and f"The failure. At update {failed}," in shown
    assert (f"birth, at update {born}" in shown) == (born < failed)
    moments = r"(?:updates? before|updates? after|same update as) the NaN\b|the NaN, at update|went non-finite"
    assert re.findall(moments, page.locator("main").text_content()) == []


@in_a_browser
def test_a_scenarios_question_is_answered_on_its_first_screen(read, reports):
    reader = read(reports["reference"], "gcn_advantage")
    question = reader.page.locator(".question:visible")
    assert question.inner_text().startswith("Does the overflow cause the NaN? No.") and reader.is_on_screen(question)


def test_a_non_finite_value_that_did_no_harm_is_given_beside_the_failure_and_beside_a_cure():
    failures = [
        trials("baseline", [at], first_seed=at, detections={"loss": at // 4, "weights": at}) for at in (80, 200)
    ]
    cure = trials("fix", SURVIVORS[:4], detections={"loss": 300}) + trials("fix", ["survived"], first_seed=4)
    found = study(*failures, trials("baseline", [90, 95, 99]), cure)
    assert headline.what_broke(found) == (
        "The baseline failed on 5 of 5 seeds, between updates 80 and 200. "
        "In 2 seeds the first non-finite value came a median of 105 updates before the failure, "
        "between updates 20 and 50."
    )
    (caution,) = cautions(found.arms["fix"])
    assert caution.startswith("In 4 of 5 seeds, `loss` still met a non-finite value, first at update 300.")


def test_skipped_updates_are_counted_beside_the_verdict_and_under_the_line_that_passes_over_them():
    fields = {"updates": 1000, "bad_gradient_updates": 212, "curves": {"gradient_norm": line(1, 2, 3, 4)}}
    found = study(trials("baseline", [100] * 5), trials("skip", ["contained"] * 5, **fields))
    ((_, (chart,)),) = curves.by_device([found])["cpu"]
    count = "Of the 5,000 updates in 5 runs that went on, 1,060 had non-finite gradients."
    assert (reasons.reason(found.arms["skip"]), chart.caption.endswith(count)) == (count, True)


@pytest.mark.parametrize(
    ("scores", "words"),
    [([300, 310, 320, 330, 340], "clearly higher with other."), ([90, 95, 105, 300, 300], "seeds can")],
)
def test_a_recommended_fix_that_others_outscore_says_so(scores, words):
    other = [trials("other", ["survived"], first_seed=seed, score=score) for seed, score in enumerate(scores)]
    assert words in reasons.preference(study(trials("baseline", [100] * 5), trials("own", SURVIVORS), *other))
