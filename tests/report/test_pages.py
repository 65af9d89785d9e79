"""The report of a run, in a real browser."""

import re
from collections import Counter
from urllib.parse import unquote

import pytest

from nanbench.report.page import write_report
from nanbench.results.verdicts import studies
from report_examples import HOSTILE, RUNS
from support import exhaustive, results, trials

# A GPU host collects every test module to find those marked cuda, and need not have Playwright.
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
NAMES = [name for name in RUNS if name != "core"]  # its pages are among the reference's
TRACEBACK = """Traceback (most recent call last):
  File "/home/me/train.py", line 88, in act
    dist = torch.distributions.Normal(mean, std)
ValueError: Expected parameter loc (Tensor of shape (4096, 12)) of distribution Normal(loc: torch.Size([4096, 12]), \
scale: torch.Size([4096, 12])) to satisfy the constraint Real(), but found invalid values:
tensor([[nan, nan, nan,  ..., nan, nan, nan]], device='cuda:0', grad_fn=<AddmmBackward0>)"""


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", NAMES)
def test_every_page_opens_offline_with_nothing_cut_off(read, reports, name, width):
    reader = read(reports[name], width=width)
    assert [text for _ in reader.each_page() for text in reader.cut_off()] == []
    assert ([url.partition("#")[0] for url in reader.requests], reader.errors) == (
        [(reports[name] / "index.html").as_uri()],
        [],
    )


@pytest.mark.parametrize("name", NAMES)
def test_every_link_leads_to_one_place_and_every_section_has_one(read, reports, name):
    page = read(reports[name]).page
    ids = Counter(page.eval_on_selector_all("[id]", "all => all.map(each => each.id)"))
    hashes = page.eval_on_selector_all("a[href^='#']", "all => all.map(each => each.getAttribute('href'))")
    links = {unquote(each[1:]) for each in hashes}
    assert (links - ids.keys(), max(ids.values())) == (set(), 1)
    assert set(page.eval_on_selector_all("h2", "all => all.map(each => each.id)")) <= links


@pytest.mark.parametrize("width", [1280, 390])
def test_a_link_to_a_seed_shows_it_under_bars_that_stay(read, reports, width):
    reader = read(reports["reference"], "ppo_logstd--seeds--grad_clip_10--cpu--7", width)
    page = reader.page
    row = page.locator("tr:target")
    assert "failed at update" in row.inner_text()
    assert "nanbench reproduce ppo_logstd --trial grad_clip_10:7 --device cpu" in row.inner_text()
    for part in (row, page.locator("[aria-current]"), page.locator(".contents a:visible").first):
        assert reader.is_on_screen(part)
    page.locator(".pages a", has_text="Overview").click()
    expect(row).to_be_hidden()
    page.go_back()
    expect(row).to_be_in_viewport()


def test_a_mangled_link_shows_the_overview(read, reports):
    reader = read(reports["reference"], "%zz")
    assert (reader.page.locator(".page:visible").get_attribute("id"), reader.errors) == ("overview", [])


def test_without_script_everything_can_be_read(read, reports):
    page = read(reports["reference"], java_script_enabled=False).page
    page.get_by_text("Errors under").click()
    for part in (".page", ".symptoms li", "h2"):
        assert page.locator(f"{part}:visible").count() == page.locator(part).count() > 5
    assert page.locator("textarea:visible").count() == 0


BAD_STD = ["sac_torchscript", "rsl_negative_std", "sim_blowup"]
BAD_MEAN, BAD_LOGITS = (
    ["ppo_logstd", "sac_high_lr", "highway_polylane"],
    ["gcn_advantage", "lstm_seq_len", "sb3_lone_sample"],
)
BAD_PROBS = ["agilerl_lone_sample", "tianshou_ppo_adv"]
OF_A_NORMAL = [*BAD_STD, *BAD_MEAN, "all_sac_scale"]
NAN_PROBS = """ValueError: Expected parameter probs (Tensor of shape (1, 4)) of distribution Categorical(probs: \
torch.Size([1, 4])) to satisfy the constraint Simplex(), but found invalid values:
tensor([[nan, nan, nan, nan]], grad_fn=<DivBackward0>)"""


@pytest.fixture(scope="module")
def search(browser, reports):
    """Returns the status that a pasted text gives, and the scenarios that are then listed, from the top."""
    page = browser.new_page()
    page.goto((reports["reference"] / "index.html").as_uri())

    def paste(text):
        page.locator("textarea").fill(text)
        places = page.locator(".symptoms a:visible").evaluate_all(
            "links => links.map(link => [link.getBoundingClientRect().y, link.getAttribute('href').slice(1)])"
        )
        names = [name for _, name in sorted(places, key=lambda place: place[0])]
        return page.get_by_role("status").inner_text(), list(dict.fromkeys(names))

    yield paste
    page.close()


@pytest.mark.parametrize(
    ("pasted", "status", "places"),
    [
        (TRACEBACK, "That was seen here", BAD_MEAN),
        (f"(RolloutWorker pid=71) {TRACEBACK}".replace("\n", "\r\n"), "That was seen here", BAD_MEAN),
        ("std >= 0.0", "That was seen here", BAD_STD),
        ("PARAMETER LOGITS", "That was seen here", BAD_LOGITS),
        (
            "WARNING: Nan, Inf or huge value in QACC at DOF 7. The simulation is unstable. Time = 1.5.",
            "seen here",
            ["sim_blowup"],
        ),
        ("RuntimeError: Function 'ExpBackward0' returned nan values in its 0th output.", "seen here", ["ppo_logstd"]),
        ("RuntimeError: normal expects all elements of sigma > 0", "related", OF_A_NORMAL),
        ("ValueError: Expected parameter scale (Tensor of shape (64, 1))", "related", OF_A_NORMAL),
        (NAN_PROBS, "That was seen here", BAD_PROBS),
        (
            "Expected parameter probs ... Categorical ... nan",
            "To tell them apart",
            [*BAD_LOGITS, *BAD_PROBS, "grpo_float16", "maskable_simplex"],
        ),
        ("GRPO", "a scenario's name or title does", ["grpo_float16"]),
        ("ppo_logstd", "a scenario's name or title does", ["ppo_logstd"]),
    ],
)
def test_a_pasted_error_leads_to_its_scenario(search, pasted, status, places):
    said, listed = search(pasted)
    assert (status in said, listed) == (True, places), said


@pytest.mark.parametrize(
    "typed", ["loss is nan", "NaN loss", "policy_loss: nan", "the loss becomes inf after 200 steps"]
)
def test_a_bad_loss_leads_to_the_scenarios_that_had_one(search, typed):
    had_one = {t.scenario for t in RUNS["reference"]().trials if t.failed_at and t.detections.get("loss") is not None}
    assert set(search(typed)[1]) == had_one


@pytest.mark.parametrize(
    "pasted",
    [
        "/home/me/sim2real/train.py",
        "File \"/home/me/sim2real/normal/expects/train.py\", line 3, in main\nKeyError: 'std'",
        "epoch 3: the run goes on, no warning and no error, loss 0.2, ends normally or not\n"
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. See the documentation for an error.",
        "RuntimeError: CUDA error: out of memory",
        "...",
    ],
)
def test_what_only_shares_words_with_an_error_is_not_taken_for_it(search, pasted):
    assert "No scenario printed anything like that" in search(pasted)[0]


def test_an_unknown_error_is_said_to_be_unknown(read, reports):
    page = read(reports["reference"]).page
    page.locator("textarea").fill("ModuleNotFoundError: No module named 'gym'")
    assert "No scenario printed anything like that" in page.get_by_role("status").inner_text()
    page.get_by_text("Errors under").click()
    assert page.locator(".symptoms li:visible").count() == page.locator(".symptoms li").count()


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")])
def test_it_follows_the_readers_colours_and_stays_legible(read, reports, scheme, paper):
    for name in ("reference", "two devices"):
        reader = read(reports[name], color_scheme=scheme)
        assert reader.page.evaluate("getComputedStyle(document.body).backgroundColor") == paper
        assert reader.faint() == []


def test_each_scenario_opens_with_its_fault_and_its_own_fix(read, reports):
    for study in studies(RUNS["core"]()):
        reader = read(reports["core"], study.scenario.name)
        shown, key = reader.page.locator(".page:visible"), study.scenario.answer_key
        hit, before, after = shown.locator(".hit").first, shown.locator("del"), shown.locator("ins")
        assert hit.get_attribute("data-line") == str(study.commonest_root_cause.line)
        assert (before.inner_text(), after.inner_text()) == (f"- {key.faults[0].code}\n", f"+ {key.fixes[0].code}\n")
        assert study.scenario.own_fix.summary in shown.locator(".recommended").inner_text()
        assert "the marked line" in shown.locator(".agreement .tag").inner_text()
        assert reader.is_on_screen(hit) and reader.is_on_screen(after)


@pytest.mark.parametrize("name", ["core", exhaustive("reference")])
def test_terms_are_defined_where_they_first_appear(read, reports, name):
    reader = read(reports[name])
    page = reader.page
    page.eval_on_selector_all("dfn", "all => all.forEach(each => each.prepend('§'))")
    # A library's own words, and the names of the checks, which the caption just below explains.
    page.eval_on_selector_all(".message code, .leads thead", "all => all.forEach(each => each.remove())")
    texts = [shown.inner_text() for shown in reader.each_page()]
    for term in ("hazard", "budget", "contained", "reconstruction"):
        assert {found[0] for text in texts if (found := re.search(f"§?{term}", text))} == {f"§{term}"}


def test_every_chart_has_a_line_labelled_axes_and_a_legend(read, reports):
    page = read(reports["reference"]).page
    charts = page.eval_on_selector_all(
        ".chart",
        """all => all.map(chart => [".y-label", ".x-label", ".legend", "svg"].map(part => chart.querySelector(part)))
          .map(([y, x, legend, svg]) => [y.textContent, x.textContent, legend.textContent.trim(),
            [...svg.querySelectorAll("path")].some(path => /--(red|blue|ink)/.test(path.style.stroke))])""",
    )
    assert len(charts) == page.locator("svg").count() > 50
    assert [chart for chart in charts if not all(chart)] == []
    studied = {(trial.scenario, trial.device) for trial in RUNS["reference"]().trials if trial.usable}
    assert page.locator(".survival svg").count() == len(studied)


def test_every_trial_has_a_mark_and_a_row_and_every_question_an_answer(read, reports):
    page, run = read(reports["core"]).page, RUNS["core"]()
    for status in ("failed", "survived", "contained"):
        assert page.locator(f".timeline .mark.{status}").count() == sum(trial.status == status for trial in run.trials)
    assert page.locator(".trials .command").count() == len(run.trials)
    assert page.locator(".remedies td", has_text="not run").count() == 0
    exhibits = [exhibit for scenario in run.scenarios for exhibit in scenario.findings["cpu"].exhibits]
    answers = [exhibit.answer for exhibit in exhibits if exhibit.title.endswith("?")]
    assert answers and set(answers) <= set(page.locator(".answer").all_text_contents())


def test_no_false_alarm_looks_unlike_not_measured(read, reports):
    page = read(reports["reference"]).page
    look = "each => [each.textContent, getComputedStyle(each).color, getComputedStyle(each).fontStyle]"
    none, unmeasured = (
        page.get_by_text(words, exact=True).first.evaluate(look) for words in ("no false alarm", "not measured")
    )
    assert all(one != other for one, other in zip(none, unmeasured, strict=True))


@pytest.mark.parametrize("width", [1280, 390])
def test_cpu_and_cuda_stand_side_by_side(read, reports, width):
    page = read(reports["two devices"], "demo", width).page
    row = page.locator("#demo .verdicts tr", has_text="Clip the gradient norm at 1")
    cpu, cuda = (row.get_by_text(verdict, exact=True).bounding_box() for verdict in ("delays", "no effect"))
    assert (cpu["y"] == cuda["y"], cpu["x"] < cuda["x"]) == (True, True)
    assert "CPU and CUDA differ." in page.locator("#demo").inner_text()


def test_errors_are_counted_apart_and_can_be_read(read, reports):
    shown = read(reports["two devices"], "demo--seeds--skip--cuda").page.locator("#demo")
    assert "not counted: 2 errors, 1 skipped" in shown.locator(".verdicts").inner_text()
    shown.get_by_text("Its output").first.click()
    assert "train.py:9 in train" in shown.inner_text()


def test_the_public_report_is_linked_where_its_address_is_known(read, reports):
    link = read(reports["two devices"], "demo").page.get_by_role("link", name="A question on a forum")
    assert link.get_attribute("href") == "https://example.org/question"


def test_a_single_scenario_needs_no_overview(read, tmp_path):
    groups = trials("baseline", [5, 6, 7]), trials("tanh", ["survived"] * 3), trials("clip", [4, 6, 8])
    write_report(results(*groups), tmp_path)
    reader = read(tmp_path)
    for words in ("on 3 of 3 seeds", "exp made NaN at model.py:7", "Apply tanh", "CUDA was not run"):
        assert reader.is_on_screen(reader.page.get_by_text(words).first)


def test_a_run_of_one_trial_opens_with_its_outcome(read, tmp_path):
    write_report(results(trials("baseline", [7])), tmp_path)
    reader = read(tmp_path, width=390)
    assert reader.is_on_screen(reader.page.get_by_text("was run once, with seed 0: failed at update 7"))


def test_text_from_scenarios_stays_text(read, reports):
    page = read(reports["hostile"]).page
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    outward = {(link.text_content(), link.get_attribute("href")) for link in page.locator("a:not([href^='#'])").all()}
    assert outward == {(HOSTILE, f"https://example.org/{HOSTILE}")}
    for part in (".scenario h1", ".source .hit", ".lane code"):
        assert page.locator(part).first.text_content() == HOSTILE
    assert page.locator("del").first.text_content() == f"- {HOSTILE}\n"
    assert page.locator(".y-label").nth(1).text_content() == f"absolute value of {HOSTILE}, log scale"
