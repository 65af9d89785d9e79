"""The page of a diagnosis, made by real runs and read in a real browser."""

import shutil
import subprocess

import pytest

from nanbench.evidence.text import figure, scaler_note
from nanbench.report.diagnosis import needing_attention, next_step, resuming
from nanbench.report.publish import publish_diagnosis
from nanbench.results.diagnosis import Diagnosis
from support import ROOT, diagnose

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
GROWTH = """
weights, stake = torch.ones(2, requires_grad=True), 1.0
for step in range({steps}):
    stake = stake * 1.5
    (stake * weights * torch.rand(2)).sum().backward()
    weights.data -= 1e-3 * weights.grad.sign()
    weights.grad = None
"""
SCRIPTS = {
    "local": "train(5)",
    "growth": GROWTH.format(steps=400),
    "warned": GROWTH.format(steps=80),
    "healthy": "train(-1)",
    "scaled": """
weights, scaler = torch.ones(2, requires_grad=True), torch.amp.GradScaler("cpu")
for step in range(3):
    scaler.scale(weights.sum()).backward()
    weights.grad = None
""",
    "inconclusive": "train(-1)\nprint({}['a_reward_with_a_name_that_is_far_too_long_for_the_screen_of_a_phone'])",
}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in [*SCRIPTS, "format-1"]}
    for name, source in SCRIPTS.items():
        diagnose(folders[name], source)
    publish_diagnosis(ROOT / "tests/results/stored/format-1/diagnosis.json", folders["format-1"] / "out")
    return {name: folder / "out" for name, folder in folders.items()}


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("local", "The line to change is train.py:7"),
        ("growth", "The line to change is train.py:15"),
        ("warned", "This run is healthy, but 1 thing needs attention"),
        ("healthy", "This run is healthy, and nothing needs attention"),
        ("inconclusive", "This run is inconclusive"),
        ("format-1", "The value was born at train.py:12"),
    ],
)
def test_it_leads_with_its_answer_and_all_of_it_can_be_read(read, pages, name, title, width, scheme):
    reader = read(pages[name], width=width, color_scheme=scheme)
    assert reader.page.locator("h1").inner_text() == title
    assert all(reader.is_on_screen(hit) for hit in reader.page.locator(".hit").all()[:1])
    assert (reader.cut_off(), reader.faint(), reader.errors) == ([], [], [])
    for link in reader.page.locator("nav a").all():
        assert reader.page.locator(link.get_attribute("href")).count() == 1


def test_a_candidates_patch_and_its_commands_can_be_copied_whole(read, pages, tmp_path):
    page = read(pages["local"], width=390).page

    def copied(locator):
        locator.click()
        return page.evaluate("getSelection().toString()")

    commands = page.locator(".command")
    assert copied(commands.filter(has_text="--from")) == f"nanbench verify --from {pages['local']}"
    shutil.copy(script := pages["local"].parent / "train.py", tmp_path)
    subprocess.run(["git", "apply"], input=copied(page.locator(".patch")).encode(), cwd=tmp_path, check=True)
    subprocess.run(copied(commands.filter(has_text="git")), shell=True, cwd=tmp_path, check=True)
    assert "+ 1e-8).sqrt()" in script.read_text() == (tmp_path / "train.py").read_text()


def test_the_line_is_coloured_and_its_operand_marked(read, pages):
    hit = read(pages["local"]).page.locator(".hit").first
    assert hit.locator("mark").inner_text() == "weights * torch.rand(2) * float(step != bad_step)"
    colours = read(pages["growth"]).page.locator(".source").first.locator(".line, span")
    assert len(set(colours.evaluate_all("all => all.map(each => getComputedStyle(each).color)"))) > 3


@pytest.mark.parametrize("name", ["local", "growth", "format-1"])
def test_the_path_reaches_the_harm(read, pages, name):
    diagnosis = Diagnosis.model_validate_json((pages[name] / "diagnosis.json").read_text())
    steps = read(pages[name]).page.locator(".path li").all_inner_texts()
    assert (diagnosis.origin.op in steps[0], steps[-1]) == (True, f"The harm. {diagnosis.summary}")


@pytest.mark.parametrize("name", ["growth", "warned"])
def test_the_growing_value_is_plotted_as_it_was_measured(read, pages, name):
    diagnosis = Diagnosis.model_validate_json((pages[name] / "diagnosis.json").read_text())
    history = (diagnosis.root_cause or diagnosis.warnings[0]).history
    assert history.points[0][0] <= 2 < 40 < history.points[-1][0]
    for update, value in history.points:
        assert 1.5 ** (update - 2) <= value <= 1.5 ** (update + 2)
    assert read(pages[name]).page.locator(".y-label").first.inner_text() == "stake, log scale"


def test_steps_that_a_scaler_skipped_need_no_attention_and_other_notes_do():
    fields = {"verdict": "healthy", "summary": "", "command": ["python"], "seed": 0, "scaler_skips": 3}
    assert needing_attention(Diagnosis(**fields, notes=[scaler_note(3), "numpy warned."])) == ["numpy warned."]


def test_a_scaled_loss_is_said_to_be_scaled(read, pages):
    page = read(pages["scaled"]).page
    assert page.locator("tbody tr").last.locator("td").nth(1).inner_text() == f"{2 * 65536:,}"
    assert page.locator("thead th").nth(1).inner_text() == "Loss given to backward()"
    assert "Under a GradScaler, both include its scale" in page.locator("main").inner_text()


def test_an_inconclusive_page_says_what_to_do_next(read, pages):
    reader = read(pages["inconclusive"])
    assert reader.is_on_screen(reader.page.get_by_text("Mend the script's KeyError"))
    assert reader.copied(reader.page.locator(".command").first).startswith("nanbench diagnose --seed")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"interrupted": True}, "let it reach its end"),
        ({"exit_code": -9}, "why it ended so"),
        ({}, "trains with torch"),
        ({"updates": 5}, "what is named above"),
    ],
)
def test_every_inconclusive_run_has_a_next_step(fields, words):
    assert words in next_step(Diagnosis(verdict="inconclusive", summary="", command=["python"], seed=0, **fields))


def test_the_last_good_state_is_said_to_hold_the_value_that_had_drifted(pages):
    diagnosis = Diagnosis.model_validate_json((pages["growth"] / "diagnosis.json").read_text())
    said = resuming(diagnosis.model_copy(update={"saved": ["last_good.pt"]}))
    assert said.endswith(f"`stake` had already reached {figure(diagnosis.root_cause.chain[0].end)}.")


@pytest.mark.parametrize("name", ["local", "growth", "format-1"])
def test_the_last_reading_of_each_chart_is_the_last_in_the_table(read, pages, name):
    page = read(pages[name]).page
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#updates ~ .table tbody tr").all()]
    charts = page.locator("#updates ~ .charts .chart").all()
    for chart in charts:
        column = next(i for i, word in enumerate(("loss", "gradient", "weight"), 1) if word in chart.inner_text())
        finite = [row[column] for row in rows if row[column][-1].isdigit()]
        assert finite == [] or chart.locator(".legend").inner_text().endswith(f" is {finite[-1]}")
    assert charts
