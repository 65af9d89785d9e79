"""`nanbench history`: what it keeps, what it refuses, its page in a real browser, and the workflow's use of it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nanbench.report.history import publish_history
from nanbench.results.store import load_history, load_results
from report_examples import HOSTILE, RUNS, SURVIVORS, hostile_run, nights, two_devices
from support import ROOT, nanbench, results, saved, strict_json, trials

STORED = sorted(path.parent for path in (ROOT / "tests" / "results" / "stored").glob("*/results.json"))


def run_on(day, is_broken=False, **changes):
    baseline = trials("baseline", [100 + day, 120, 140, 160, 180], first_seed=10 * day)
    fix = trials("tanh", [300, 400, 500, 600, 700] if is_broken else SURVIVORS, first_seed=10 * day)
    return results(baseline, fix, **changes)


def three_weeks():
    """An odd night on the 5th, a new setting on the 8th, and an upgrade that breaks the fix on the 15th."""
    runs = []
    for day in range(21):
        changes = {"config": {"lr": "0.2"}} if day >= 7 else {}
        changes |= {"libraries": {"torch": "2.16.0"}} if day >= 14 else {}
        changes |= {"source_digest": "1" * 16} if day >= 18 else {}
        run = run_on(day, day == 4 or day >= 14, **changes)
        runs.append(
            run.model_copy(update={"environment": run.environment.model_copy(update={"cpu": f"No. {day // 20}"})})
        )
    return runs


def names_in(folder):
    return [night.name for night in load_history(Path(folder) / "history.json").nights]


def test_it_names_the_night_on_which_a_change_began_and_what_else_changed_then(cli, tmp_path):
    code, output, _ = cli("history", *reversed(nights(tmp_path, three_weeks())), "--out", "history")
    assert (code, [line.strip() for line in output.splitlines()[:4]]) == (
        0,
        [
            "CHANGED  demo on CPU, from 2026-03-15",
            'tanh: The failure rate went from 7% to 100%. The usual verdict went from "cures" to "delays".',
            "That night: torch 2.13.0 -> 2.16.0.",
            "1 lasting change in 21 runs.",
        ],
    )


def test_adding_each_night_and_deleting_it_gives_the_same_as_all_at_once(cli, tmp_path):
    folders = nights(tmp_path, three_weeks()[10:18])
    cli("history", *folders, folders[0] / "results.json", "--out", "at-once")
    for folder in folders:
        assert cli("history", folder, "--out", "nightly")[0] == 0
        shutil.rmtree(folder)
    cli("history", "nightly", "at-once/history.json", "--out", "joined")
    for name in ("history.json", "index.html"):
        assert len({Path(folder, name).read_text() for folder in ("at-once", "nightly", "joined")}) == 1


def test_runs_of_every_release_open_and_those_with_no_date_come_first_in_the_order_given(cli, tmp_path):
    (dated,) = nights(tmp_path, [run_on(0)])
    twins = [saved(tmp_path / parent / "nightly", run_on(day)) for day, parent in enumerate("ab")]
    assert cli("history", dated, *reversed(STORED), *twins, "--out", "out")[0] == 0
    started = {each.name: load_results(each).started for each in reversed(STORED)}
    undated = [name for name, when in started.items() if not when]
    later = sorted(started.keys() - undated, key=started.get)
    assert names_in("out") == [*undated, "nightly", "nightly", "night-0", *later]
    assert (cli("history", *twins, "--out", "out")[0], len(names_in("out"))) == (0, len(STORED) + 3)


def test_a_run_that_was_copied_or_renamed_counts_once(cli, tmp_path):
    (run,) = nights(tmp_path, [run_on(0)])
    cli("history", run, shutil.copytree(run, tmp_path / "copy"), "--out", "out")
    cli("history", run.rename("archived"), "--out", "out")
    assert names_in("out") == ["night-0"]


def test_a_scenario_that_now_only_crashes_is_marked_and_its_last_result_is_dated(cli, tmp_path):
    runs = [*map(run_on, range(3)), *[results(trials("baseline", ["error"] * 5))] * 3]
    _, output, _ = cli("history", *nights(tmp_path, runs), "--out", "out")
    assert "from 2026-03-04" in output and "end in an error, time out or are skipped went from 0% to 100%" in output
    page = Path("out/index.html").read_text()
    assert ("no result since 2026-03-03" in page, "latest:" in page) == (True, False)


def test_a_run_that_was_resumed_takes_the_place_of_its_earlier_self(cli, tmp_path):
    for run in (results(trials("baseline", [5])), run_on(0)):
        cli("history", *nights(tmp_path, [run]), "--out", "out")
    (night,) = load_history(Path("out/history.json")).nights
    assert list(night.studies[0].variants) == ["baseline", "tanh"]


@pytest.mark.slow
def test_many_runs_are_read_side_by_side_and_a_damaged_one_is_named(tmp_path):
    folders = nights(tmp_path, map(run_on, range(45)))
    assert "No lasting change in 45 runs" in nanbench("history", *folders, "--out", tmp_path / "out").stdout
    (folders[30] / "results.json").write_text('{"format": 1')
    done = nanbench("history", *folders, "--out", tmp_path / "other")
    assert (done.returncode, "night-30/results.json is damaged" in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_little_is_kept_of_a_night_and_it_agrees_with_the_run(tmp_path):
    page = publish_history([ROOT / "reports" / "reference"], tmp_path)
    size, whole = (
        (ROOT / each).stat().st_size for each in (tmp_path / "history.json", "reports/reference/results.json")
    )
    assert size < whole / 100 and strict_json(tmp_path / "history.json")["format"] == 1
    kept = {(t.scenario, name, t.device): own[0] for t in page.trends for name, own in t.variants.items()}
    usable = {(*key, seed): failed_at for key, each in kept.items() for seed, failed_at in each.trials}
    run = RUNS["reference"]()
    assert usable == {trial.key: trial.failed_at for trial in run.trials if trial.usable}
    assert all(kept[each.scenario, each.variant, each.device].verdict == each.verdict for each in run.verdicts)


def test_a_secret_that_an_earlier_release_stored_is_not_kept(cli, tmp_path):
    configs = [
        {"command": f"python train.py --api-key {key}", "token": key} for key in ("hunter2-aaaa", "hunter2-bbbb")
    ]
    _, output, _ = cli("history", *nights(tmp_path, [run_on(0, config=each) for each in configs]), "--out", "out")
    assert "hunter2" not in output + Path("out/history.json").read_text() + Path("out/index.html").read_text()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("index.html", "mine", "already holds index.html"),
        ("results.json", "{}", "already holds results.json"),
        ("history.json", '{"loss": [1, 2]}', "has no format number"),
        ("history.json", '{"format": 1, "nights": [{"name": 3', "is damaged"),
        ("history.json", '{"format": 2, "nights": []}', "Upgrade nanbench"),
    ],
)
def test_a_folder_with_other_files_is_refused_and_left_as_it_is(cli, tmp_path, name, content, words):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text(content)
    code, _, errors = cli("history", saved(tmp_path / "run", run_on(0)), "--out", out)
    assert (code, words in errors, {file.name: file.read_text() for file in out.iterdir()}) == (
        2,
        True,
        {name: content},
    )


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ("nowhere", "does not exist"),
        (ROOT / "reports/reference/index.html", "Give the folder of a run"),
        (".", "holds no results.json"),
        (STORED[0] / "diagnosis.json", "diagnosis"),
    ],
)
def test_what_is_no_run_is_refused(cli, run, words):
    code, _, errors = cli("history", run, "--out", "out")
    assert (code, words in errors, Path("out").exists()) == (2, True, False)


def test_a_history_with_no_nights_is_refused(cli):
    Path("empty.json").write_text(json.dumps({"format": 1, "nights": []}))
    assert cli("history", "empty.json", "--out", "out")[0] == 2


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    root = tmp_path_factory.mktemp("histories")
    upgraded = hostile_run().scenarios[0].model_copy(update={"config": {HOSTILE: "other"}})
    runs = {
        "three weeks": three_weeks(),
        "one run": [two_devices()],
        "interrupted": [RUNS["interrupted"]()],
        "hostile": [
            hostile_run(),
            hostile_run().model_copy(update={"scenarios": [upgraded, hostile_run().scenarios[1]]}),
        ],
    }
    for name, each in runs.items():
        publish_history(nights(root / name, each), root / name / "out")
    publish_history([saved(root / "<img src=x> $(a)", run_on(0)), *STORED], root / "stored" / "out")
    return {name: root / name / "out" for name in [*runs, "stored"]}


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
class TestThePage:
    @pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
    @pytest.mark.parametrize("name", ["three weeks", "one run", "interrupted", "hostile", "stored"])
    def test_it_opens_offline_and_all_of_it_can_be_read(self, read, pages, name, width, scheme):
        reader = read(pages[name], width=width, color_scheme=scheme)
        assert [text for _ in reader.each_page() for text in reader.cut_off()] == []
        assert (reader.faint(), reader.errors, len(reader.requests)) == ([], [], 1)
        assert (reader.page.locator("script").count(), reader.page.locator("img").count()) == (1, 0)

    @pytest.mark.parametrize("width", [1280, 390])
    def test_a_change_its_verdict_and_its_cause_line_up(self, read, pages, width):
        trend = read(pages["three weeks"], "scenario--demo", width).page.locator(".trend")
        axis = trend.locator(".nights").first.bounding_box()

        def nights_of(label, part):
            boxes = (each.bounding_box() for each in trend.locator(".nightly", has_text=label).locator(part).all())
            return [round(21 * (box["x"] - axis["x"]) / axis["width"]) for box in boxes]

        events = [nights_of(f"{label} changed", ".event") for label in ("Settings", "Libraries", "Source", "Hardware")]
        assert events == [[7], [14], [18], [20]]
        assert (nights_of("tanh", ".tone.delays"), nights_of("tanh", ".flag")) == ([4, 14], [14] * 3)
        assert nights_of("baseline", ".flag") == []
        rates = trend.locator(".nightly", has_text="Failure rate tanh").locator(".dots").get_attribute("d")
        assert [dot.split()[1] == "0" for dot in rates.split("h0")[:-1]] == [day == 4 or day >= 14 for day in range(21)]

    def test_in_print_its_marks_show(self, read, pages, printed):
        sheets, colours = printed(read(pages["three weeks"]).page)
        assert ((0x00, 0x74, 0x5A) in colours, (0xFF, 0xE0, 0x8A) in colours, len(sheets)) == (True, True, 3)


@pytest.mark.slow
def test_the_workflow_keeps_each_night_on_a_branch_and_never_starts_afresh_by_mistake(tmp_path):
    remote = tmp_path / "remote.git"
    subprocess.run(["git", "init", "--quiet", "--bare", remote], check=True)
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def keep(day, where=remote):
        (run,) = nights(tmp_path / str(day), [run_on(day)], first=day)
        lanes = run.rename(run.with_name("pinned")), run.with_name("latest")
        done = subprocess.run([ROOT / ".ci" / "keep-history", f"file://{where}", *lanes], env=variables)
        return done.returncode, lanes[0] / "history.html"

    assert (keep(0)[0], keep(1, tmp_path / "unreachable")[0] != 0) == (0, True)
    code, page = keep(2)
    assert (code, "History from 2026-03-01 to 2026-03-03" in page.read_text()) == (0, True)
    listed = subprocess.run(
        ["git", "-C", remote, "ls-tree", "-r", "--name-only", "nightly-history"], capture_output=True
    )
    assert listed.stdout.split() == [b"pinned/history.json"]
