"""The commands that a report gives for repeating one trial."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from markupsafe import Markup

from nanbench import load_results
from nanbench.bench.agenda import Agenda
from nanbench.bench.plan import Request, plan
from nanbench.report.page import render_report
from nanbench.results.migration import migrate
from support import PLUGINS, ROOT, nanbench


def commands_in(page):
    commands = re.findall(r'<code class="command shell">(.*?)</code>', page)
    return [shlex.split(Markup(command).striptags()) for command in commands]


@pytest.mark.slow
def test_each_command_repeats_its_trial_and_no_other(tmp_path):
    shutil.copytree(PLUGINS, tmp_path / "my plugins")
    options = ["--scenario-path", "my plugins", "--set", "LR=4", "--set", "budget=50", "--device", "cpu"]
    nanbench("reproduce", "toy", *options, "--variants", "tanh,error", "--seeds", 1, "--first-seed", 6, cwd=tmp_path)
    (folder,) = (tmp_path / "reports").iterdir()
    run = load_results(folder)
    commands = commands_in((folder / "index.html").read_text())
    for words, variant, code in zip(commands, ("baseline", "tanh", "error"), (0, 0, 3), strict=True):
        done = nanbench(*words[1:], cwd=tmp_path)
        assert (words[0], done.returncode, "Trials to run: 1." in done.stderr) == ("nanbench", code, True), done.stderr
        (again,) = load_results(done.stdout.splitlines()[-1].removeprefix("Report: ").removesuffix("index.html")).trials
        first = next(trial for trial in run.trials if trial.variant == variant)
        for field in ("key", "status", "failed_at", "detections", "weights_digest", "score"):
            assert getattr(again, field) == getattr(first, field)
        assert ("hazard fired at update" in done.stdout) == (variant == "baseline")


@pytest.mark.slow
def test_a_real_scenarios_command_repeats_its_row(tmp_path):
    def rows_in(done):
        page = Path(done.stdout.splitlines()[-1].removeprefix("Report: ")).read_text()
        rows = re.findall(r'<tr id="sb3_lone_sample--seeds--.*?</tr>', page, flags=re.S)
        return [re.sub(r"[\d.]+ seconds?", "", Markup(row).striptags()) for row in rows], commands_in(page)

    asked = ["--variants", "lr_1e-5", "--seeds", 1, "--first-seed", 3, "--device", "cpu"]
    rows, commands = rows_in(nanbench("reproduce", "sb3_lone_sample", *asked, cwd=tmp_path))
    for row, words in zip(rows, commands, strict=True):
        assert "failed at update" in row
        assert rows_in(nanbench(*words[1:], cwd=tmp_path)) == ([row], [words])
    assert len(rows) == 2


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["reports/reference", "tests/results/stored/format-1"])
@pytest.mark.exhaustive
def test_every_stored_trials_command_plans_that_trial_with_its_config(folder):
    run = load_results(ROOT / folder)
    planned = set()
    for _, _, name, flag, trial, _, device, *options in commands_in(render_report(run)):
        variant, _, seed = trial.partition(":")
        request = Request([name], trial=(variant, int(seed)), assignments=options[1::2])
        (experiment,), _ = plan(request)
        (job,) = Agenda(experiment, device, request.seed_range).ready({}).values()
        planned.add((name, job.variant, job.device, job.seed))
        stored = next(scenario for scenario in run.scenarios if scenario.name == name)
        assert (flag, stored.config.items() <= experiment.record.config.items()) == ("--trial", True)
    assert planned == {trial.key for trial in run.trials}


@pytest.mark.parametrize(
    ("scenario", "options"),
    [("my_toy", ["--set", "LR=2", "--scenario-path", "my plugins"]), ("other", ["--set", "lr=1"])],
)
def test_the_options_of_an_older_run_come_from_its_commands(scenario, options):
    commands = [
        "nanbench reproduce My-Toy --profile quick --set LR=2 --set width=3 --scenario-path 'my plugins'",
        "nanbench reproduce all --profile full --seeds 10 --set lr=1",
        "nanbench reproduce 'other",
    ]
    stored = {"name": scenario, "config": {"lr": "0.1", "budget": "9"}, "detectors": {}}
    migrate({"commands": commands, "scenarios": [stored]})
    assert stored["options"] == options
