"""From `diagnose` to a tested patch, by the commands that nanbench prints."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import torch

from nanbench import load_results
from nanbench.bench.agenda import Agenda
from nanbench.bench.plan import Request, plan
from nanbench.process.printed_scores import likely_pattern, score_in
from nanbench.report import headline
from nanbench.results.records import CommandRecord, FollowedRecord, VariantRecord
from support import PLUGINS, ROOT, SCRIPT_PYTHON, nanbench, study, trials
from verify_support import contents, repository, write

# Nothing is seeded. A group of equal rewards comes at an update that depends on the seed.
EQUAL_REWARDS = """import os, sys, torch
os.mkdir("run")
weight, spoiled = torch.zeros(4, requires_grad=True), torch.randint(5, 45, ())
for step in range(50):
    reward = torch.rand(4) * (step != spoiled)
    advantage = (reward - reward.mean()) / reward.std()
    (weight - 1 - 0.01 * advantage).square().sum().backward()
    weight.data -= 0.05 * weight.grad
    weight.grad = None
    print(f"step={step} mean_reward={-(weight - 1).abs().mean():.4f}")
"""
DIVERGES = """import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--token")
weight = torch.randn(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=parser.parse_args().lr)
for step in range(400):
    loss = weight.square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("reward", -loss.item())
"""
DISCOUNTS = """import torch
GAMMA = {}
weight = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.Adam([weight])
for step in range(3):
    total = torch.zeros(())
    for reward in torch.rand(150):
        total = reward + GAMMA * total
    optimizer.zero_grad()
    (weight - total).square().backward()
    optimizer.step()
assert weight.isfinite()
print("score", weight.item())
"""


def last_command(output):
    return shlex.split([line for line in output.splitlines() if line.startswith("    ")][-1])


def diagnosed(project, *command):
    done = nanbench("diagnose", "--", *(command or [SCRIPT_PYTHON, "train.py"]), cwd=project)
    (file,) = project.glob("reports/*/diagnosis.json")
    return done, json.loads(file.read_text()), file.parent


@pytest.mark.slow
def test_the_printed_commands_lead_to_a_patch_that_cures_and_only_the_last_changes_a_file(tmp_path):
    project = repository(tmp_path, {"runs/one/train.py": EQUAL_REWARDS}) / "runs" / "one"
    (project / "train.py").write_text(EQUAL_REWARDS, newline="\r\n")
    done, diagnosis, _ = diagnosed(project)
    answer = done.stderr.partition("nanbench: failed\n")[2].splitlines()
    assert answer[1:4] == [
        " --> train.py:6",
        "6 | advantage = (reward - reward.mean()) / reward.std()",
        "  |                                        ^^^^^^^^^^^^",
    ]
    assert "6 + advantage = (reward - reward.mean()) / (reward.std() + 1e-8)" in answer and len(answer) <= 13
    before, (_, *command) = contents(project), last_command(done.stderr)

    verified = nanbench(*command, cwd=project)
    (results,) = map(load_results, project.glob("reports/verify-*"))
    assert (verified.returncode, [each.verdict for each in results.verdicts]) == (0, ["prevents"]), verified.stderr
    failures = {each.seed: each.failed_at for each in results.trials if each.variant == "baseline"}
    assert failures[0] == diagnosis["harm"]["update"] and len(set(failures.values())) > 1
    assert "leaves out what the diagnosed run made: run." in verified.stderr
    assert before.items() <= contents(project).items()
    assert "reusing 10" in nanbench(*command, cwd=project).stderr

    suggested = shlex.split(re.search(r"add `(--score .*)`", verified.stdout)[1])
    scored = nanbench(*command, *suggested, "--seeds", 3, cwd=project)
    assert "1. epsilon cures it." in scored.stdout, scored.stdout
    subprocess.run(last_command(scored.stdout), cwd=project, check=True)
    mended = EQUAL_REWARDS.replace("/ reward.std()", "/ (reward.std() + 1e-8)").replace("\n", "\r\n")
    assert (project / "train.py").read_bytes() == mended.encode()
    again = nanbench(*command, cwd=project)
    assert (again.returncode, "your files already have its changes" in again.stderr) == (2, True)


@pytest.mark.slow
def test_from_another_folder_a_broken_candidate_is_dropped_and_the_users_own_patch_is_judged(tmp_path):
    project = write(tmp_path / "project", {"train.py": EQUAL_REWARDS.replace('os.mkdir("run")\n', "")})
    *_, home = diagnosed(project)
    patch = (home / "edits" / "epsilon.diff").read_text()
    write(tmp_path, {"mine.diff": patch, home / "edits" / "epsilon.diff": patch.replace("1e-8", "unknown")})
    options = ("--patch", "mine.diff", "--seeds", 3, "--out", "out")
    done = nanbench("verify", "--from", home.relative_to(tmp_path) / "index.html", *options, cwd=tmp_path)
    statuses = [
        (each.variant, each.status) for each in load_results(tmp_path / "out").trials if each.variant != "baseline"
    ]
    assert (done.returncode, statuses) == (0, [("epsilon", "error"), *[("mine", "survived")] * 3]), done.stderr
    assert "NameError" in done.stdout and "1. mine prevents it." in done.stdout
    subprocess.run(last_command(done.stdout), cwd=tmp_path, check=True)
    assert "+ 1e-8" in (project / "train.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "meant"), [("99", "0.99"), ("9.5", "0.95"), ("2.0", "0.99")])
def test_a_mistyped_discount_is_mended_and_not_capped_though_the_score_comes_only_at_the_end(tmp_path, typed, meant):
    _, diagnosis, home = diagnosed(write(tmp_path, {"train.py": DISCOUNTS.format(typed)}))
    assert [each["name"] for each in diagnosis["edits"]] == [f"gamma_{meant}"]
    done = nanbench("verify", "--from", home, "--score", r"score (\S+)", "--trial", f"gamma_{meant}:0", cwd=tmp_path)
    assert (done.returncode, "and scored" in done.stdout) == (0, True), done.stderr


@pytest.mark.slow
def test_a_flag_is_changed_in_its_place_and_a_secret_has_to_be_given_again(tmp_path):
    command = [SCRIPT_PYTHON, "train.py", "--lr", "30", "--token", "hunter2hunter2"]
    done, _, home = diagnosed(write(tmp_path, {"train.py": DIVERGES}), *command)
    assert " - --lr 30\n + --lr 0.1\n" in done.stderr and last_command(done.stderr)[-1] == "<TOKEN>"
    refused = nanbench("verify", "--from", home, cwd=tmp_path)
    assert (refused.returncode, "fill in <TOKEN>" in refused.stderr) == (2, True)
    options = ("--seeds", 3, "--score", r"reward (\S+)")
    verified = nanbench("verify", "--from", home, *options, "--", *command, cwd=tmp_path)
    assert last_command(verified.stdout) == [*command[:3], "0.1", "--token", "<TOKEN>"], verified.stdout
    assert not [file for file, content in contents(tmp_path).items() if b"hunter2" in content]


@pytest.mark.slow
def test_a_flag_in_a_shell_script_is_changed_there(tmp_path):
    script = f"# not --lr 30\n{SCRIPT_PYTHON} train.py \\\n  --lr=30\n"
    *_, home = diagnosed(write(tmp_path, {"train.py": DIVERGES, "run.sh": script}), "sh", "run.sh")
    subprocess.run(["git", "apply", home / "edits" / "lr_0.1.diff"], cwd=tmp_path, check=True)
    assert (tmp_path / "run.sh").read_text() == script.replace("=30", "=0.1")


@pytest.mark.slow
def test_a_command_that_needs_what_the_diagnosed_run_made_is_given_it(tmp_path):
    fetching = f"if os.getcwd() == {str(tmp_path)!r}:\n    open('data', 'w').close()\nopen('data')"
    done, *_ = diagnosed(write(tmp_path, {"train.py": EQUAL_REWARDS.replace('os.mkdir("run")', fetching)}))
    verified = nanbench(*last_command(done.stderr)[1:], "--trial", "epsilon:0", cwd=tmp_path)
    assert (verified.returncode, "so it gets those" in verified.stderr) == (0, True), verified.stderr


@pytest.mark.slow
def test_no_trial_resumes_from_a_checkpoint_that_the_diagnosed_run_has_poisoned(tmp_path):
    resuming = "if os.path.exists('last.pt'):\n    weight.data = torch.load('last.pt')\nfor step"
    source = EQUAL_REWARDS.replace("for step", resuming) + "    torch.save(weight.data, 'last.pt')\n"
    torch.save(torch.zeros(4), tmp_path / "last.pt")
    done, *_ = diagnosed(write(tmp_path, {"train.py": source}))
    assert torch.load(tmp_path / "last.pt").isnan().all()
    verified = nanbench(*last_command(done.stderr)[1:], "--trial", "epsilon:0", cwd=tmp_path)
    assert "seed 0: survived" in verified.stdout, verified.stderr


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        (None, "holds no diagnosis.json"),
        ({"verdict": "healthy"}, "is healthy, so there is no failure"),
        ({}, "has no candidate edit to try. Add --patch"),
        ({"command": []}, "is damaged"),
        ({"edits": [{"name": "gone", "summary": "", "file": "", "line": 1, "patch": "x"}]}, "gone is left out"),
    ],
)
def test_a_diagnosis_with_nothing_to_try_is_refused_with_the_reason(cli, tmp_path, changes, complaint):
    released = json.loads((ROOT / "tests/results/stored/format-1/diagnosis.json").read_text())
    if changes is not None:
        (tmp_path / "diagnosis.json").write_text(json.dumps(released | changes))
    code, _, errors = cli("verify", "--from", ".")
    assert (code, complaint in errors) == (2, True), errors


def test_verify_needs_a_command_or_a_diagnosis(cli):
    code, _, errors = cli("verify", "--remedies")
    assert (code, "--from" in errors) == (2, True)


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ([5, 5, 5], [], ([0, 1, 2], [0])),
        ([5, 5, 5], [9], ([0, 1, 2], [0])),
        ([5, 5, 5], ["contained"], ([0, 1, 2], [0])),
        ([5, 5, 5], ["error"], ([0, 1, 2], [0])),
        ([5, 5, 5], ["survived"], ([0, 1, 2], [0, 1, 2])),
        ([5, "survived", "survived"], [9], ([0, 1, 2], [0])),
        ([5, "survived", "survived"], ["survived"], ([0, 1, 2, 3, 4], [0, 1, 2])),
        (["survived", 5, 5], [], ([0, 1, 2], [1])),
    ],
)
def test_a_candidate_gets_more_seeds_and_a_search_only_once_it_has_passed_a_failing_one(baseline, candidate, expected):
    (experiment,), _ = plan(Request(["toy"], scenario_paths=[PLUGINS]))
    name = experiment.variants[1]
    del experiment.variants[2:]
    experiment.record.variants[:] = [
        each.model_copy(update={"candidate": 1 if each.name == name else None}) for each in experiment.record.variants
    ]
    ended = [*trials("baseline", baseline, scenario="toy"), *trials(name, candidate, scenario="toy")]
    wanted = Agenda(experiment, "cpu", range(3), 9).wanted({trial.key: trial for trial in ended})
    assert tuple([key[3] for key in wanted if key[1] == each] for each in ("baseline", name)) == expected


def of_candidates(*groups, **changes):
    variants = [VariantRecord(name="baseline", role="baseline", summary="", changes={})]
    for place, name in enumerate(dict.fromkeys(group[0].variant for group in groups), 1):
        fields = {"summary": name, "changes": {}, "candidate": place, "how_to_apply": f"git apply {name}.diff"}
        variants.append(VariantRecord(name=name, role="fix", **fields))
    command = CommandRecord(line="python", budget=None, score_pattern="", shifts_seeds=True, is_verification=True)
    return study(trials("baseline", [50, 60, 70, 80, 90]), *groups, variants=variants, command=command, **changes)


@pytest.mark.parametrize(
    ("outcome", "fields", "verdict"),
    [
        (100, {}, "no_effect"),
        (900, {}, "delays"),
        ("contained", {}, "masks"),
        ("survived", {"followed": FollowedRecord(remade_at=50)}, "masks"),
        ("survived", {}, "inconclusive"),
    ],
)
def test_a_candidate_that_was_dropped_has_the_verdict_of_its_one_seed(outcome, fields, verdict):
    found = of_candidates(trials("first", [outcome], **fields))
    assert (found.arms["first"].verdict, "Nothing held" in headline.what_held(found)[0]) == (verdict, True)


@pytest.mark.parametrize(("lead", "bar", "best"), [(0.5, 50, "first"), (50, 50, "second"), (50, None, "first")])
def test_the_diagnosiss_order_stands_unless_a_cure_scores_clearly_higher(lead, bar, best):
    first, second = (trials(name, ["survived"] * 5, updates=1000) for name in ("first", "second"))
    second = [each.model_copy(update={"score": each.score + lead}) for each in second]
    found = of_candidates(first, second, learned_score=bar)
    assert (len(found.best_first), headline.what_held(found)[-1].split()) == (2, ["git", "apply", f"{best}.diff"])


@pytest.mark.parametrize(
    "form",
    [
        "step 3 reward {:.2f} loss 0.5",
        "Episode 7: Average Return = {:8.2f}",
        "|    ep_rew_mean      | {:<8.2f} |",
        "{{'loss': 0.1, 'reward': {:.2f}, 'reward_std': 4.0}}",
        "it=3,score={:.2f},kl=0.1",
        "best_reward: 99 reward: {:.2f}",
        "eval/success_rate {:.2f}",
    ],
)
def test_a_suggested_pattern_reads_the_rewards_and_nothing_else(form):
    rewards = [-12.5, 0.25, 1300.0]
    lines = [form.format(each) + "\n" for each in rewards]
    assert [score_in(each) for line in lines for each in re.finditer(likely_pattern(lines), line)] == rewards


@pytest.mark.parametrize("line", ["step {} loss 0.3", "reward_loss {}", "returning {} rows", "rewrote {} files"])
def test_no_pattern_is_suggested_for_anything_else(line):
    assert likely_pattern([line.format(each) for each in range(5)]) == ""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_readmes_example_gives_the_verdicts_that_it_shows(tmp_path):
    project = shutil.copytree(ROOT / "examples" / "own_script", tmp_path / "project")
    _, *command = last_command(diagnosed(project)[0].stderr)
    done = nanbench(*command, "--remedies", "--score", r"reward (\S+)", "--seeds", 3, "--out", "../out", cwd=project)
    assert {each.variant: each.verdict for each in load_results(tmp_path / "out").verdicts} == {
        "clamp_log_std": "cures",
        "entropy_weight_0.005": "delays",
        "clip": "no_effect",
        "lower_lr": "delays",
        "skip": "masks",
    }, done.stdout
