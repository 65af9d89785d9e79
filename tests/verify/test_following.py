"""What `verify` makes of changes that pass a count of failures and are no cure."""

import pytest

from nanbench import load_results
from nanbench.bench.agenda import Agenda
from nanbench.bench.plan import Request, plan
from support import PLUGINS, SCRIPT_PYTHON, nanbench, trials
from verify_support import diff, repository

SCORE = ("--score", r"reward (\S+)")
DRIFTS = """
import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1.0)
mean, log_std = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)
optimizer = torch.optim.SGD([{"params": [mean], "lr": 0.1}, {"params": [log_std]}], lr=parser.parse_args().lr)
for step in range(120):
    error = (mean - 1 + 0.01 * torch.randn(1)).square()
    spread = log_std
    loss = (error - 2 * spread.exp().log() - log_std).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("reward", -error.item())
"""
# A group of equal rewards comes once, on one seed in three.
ONCE = """
import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--eps", type=float, default=0.0)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--hide", action="store_true")
arguments = parser.parse_args()
torch.manual_seed(arguments.seed)
weight = torch.zeros(4, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=arguments.lr)
for step in range(60):
    reward = torch.rand(4) * (step != 37 or arguments.seed % 3 != 0)
    advantage = (reward - reward.mean()) / (reward.std() + arguments.eps)
    if arguments.hide:
        advantage[advantage != advantage] = 0
    optimizer.zero_grad()
    (weight - advantage).square().sum().backward()
    optimizer.step()
"""


def verify(project, *words):
    done = nanbench("verify", "--seeds", 3, "--out", "../out", *words, cwd=project)
    results = load_results(project.parent / "out")
    return done, {each.variant: each.verdict for each in results.verdicts}, results


@pytest.mark.slow
def test_a_slower_drift_is_a_delay_and_one_that_a_clamp_makes_harmless_is_cured(tmp_path):
    project = repository(tmp_path / "project", {"train.py": DRIFTS})
    (tmp_path / "clamp.diff").write_bytes(diff(project / "train.py", "= log_std\n", "= log_std.clamp(max=2)\n"))
    edit = ("2 * spread.exp().log() - log_std", "0.2 * spread.exp().log()")
    (tmp_path / "weaker.diff").write_bytes(diff(project / "train.py", *edit))
    variants = ("--try", "slower=--lr 0.1", "--patch", "../clamp.diff", "--patch", "../weaker.diff")
    done, verdicts, _ = verify(project, *variants, *SCORE, "--", SCRIPT_PYTHON, "train.py")
    assert verdicts == {"clamp": "cures", "slower": "delays", "weaker": "delays"}, done.stdout
    assert ("at about update 300." in done.stdout, "What to do: Apply clamp.diff" in done.stdout) == (True, True)
    again, *_ = verify(project, *variants[:2], *SCORE, "--", SCRIPT_PYTHON, "train.py")
    assert (again.returncode, "Trials to run: 0, reusing 6" in again.stderr) == (1, True), again.stderr


@pytest.mark.slow
def test_a_rare_failure_is_sought_and_a_fix_is_told_from_a_mask_and_from_other_random_numbers(tmp_path):
    project = repository(tmp_path / "project", {"train.py": ONCE})
    tries = ("eps=--eps 1e-8", "hide=--hide", "lucky=--seed 1")
    options = [word for each in tries for word in ("--try", each)]
    done, verdicts, results = verify(project, *options, "--", SCRIPT_PYTHON, "train.py", "--seed", "{seed}")
    assert (done.returncode, verdicts) == (0, {"eps": "prevents", "hide": "masks", "lucky": "inconclusive"}), (
        done.stdout
    )
    assert {trial.seed for trial in results.trials if trial.variant != "baseline"} == {0, 3, 6}
    assert "on 3 of 7 seeds (a rate of 10% to 82%)" in done.stdout
    assert "The div at train.py:14 still makes its bad value, in 3 of 3 seeds, from update 38" in done.stdout


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_mask_that_edits_or_moves_the_operation_and_weights_that_stand_still_are_no_cure(tmp_path):
    project = repository(tmp_path / "project", {"train.py": ONCE.replace("arguments.seed % 3 != 0", "False")})
    (tmp_path / "hide.diff").write_bytes(
        diff(project / "train.py", "arguments.eps)\n", "arguments.eps); advantage = advantage.nan_to_num()\n")
    )
    quotient = "(reward - reward.mean()) / (reward.std() + arguments.eps)"
    (tmp_path / "inline.diff").write_bytes(diff(project / "train.py", quotient, f"torch.nan_to_num({quotient})"))
    loop = f"for step in range(60):\n    reward = torch.rand(4) * (step != 37 or False)\n    advantage = {quotient}"
    helper = "def ratio(x, y):\n    z = x / y\n    z[z != z] = 0\n    return z\n"
    moved = helper + loop.replace(quotient, "ratio(reward - reward.mean(), reward.std())")
    (tmp_path / "moved.diff").write_bytes(diff(project / "train.py", loop, moved))
    later = loop.replace("37", "50") + "\n    advantage[advantage.isnan()] = 0"
    (tmp_path / "later.diff").write_bytes(diff(project / "train.py", loop, later))
    masks = ("hide", "inline", "moved", "later")
    options = [*(word for name in masks for word in ("--patch", f"../{name}.diff")), "--try", "frozen=--eps 1 --lr 0"]
    done, verdicts, _ = verify(project, *options, "--", SCRIPT_PYTHON, "train.py", "--seed", "{seed}")
    assert (done.returncode, verdicts) == (1, {**dict.fromkeys(masks, "masks"), "frozen": "stalls"}), done.stdout


def wanted(outcomes, search):
    """Returns the seeds of the baseline that can start now, and those on which the fix is wanted."""
    (experiment,), _ = plan(Request(["toy"], scenario_paths=[PLUGINS]))
    agenda = Agenda(experiment, "cpu", range(3), search)
    ended = {trial.key: trial for trial in trials("baseline", outcomes, scenario="toy")}
    ready = [seed for _, variant, _, seed in agenda.ready(ended) if variant == "baseline"]
    return ready, [seed for _, variant, _, seed in agenda.wanted(ended) if variant == experiment.variants[1]]


@pytest.mark.parametrize(
    ("outcomes", "search", "expected"),
    [
        ("", 9, ([0, 1, 2], [0, 1, 2])),
        ("FFF", 9, ([], [0, 1, 2])),
        ("F.F", None, ([], [0, 1, 2])),
        ("F.F", 9, ([3], [0, 1, 2])),
        ("...", 9, ([3, 4, 5], [0, 1, 2])),
        ("F.F.F", 9, ([], [0, 2, 4])),
        ("F.......", 9, ([8], [0, 1, 2])),
        ("F........", 9, ([], [])),
        ("...", 0, ([], [])),
        ("F.F", 0, ([], [0, 1, 2])),
        ("EEE", 9, ([], [])),
    ],
)
def test_no_more_seeds_are_tried_than_could_be_needed(outcomes, search, expected):
    assert wanted([{"F": 50, ".": "survived", "E": "error"}[each] for each in outcomes], search) == expected
