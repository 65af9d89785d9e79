"""Folders, repositories and patches as a user of `verify` has them."""

import subprocess
import sys
from contextlib import chdir
from pathlib import Path

from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request
from nanbench.process.permissions import Permissions
from nanbench.verify.main import plan_command
from nanbench.verify.request import TypedCommand
from support import SCRIPT_PYTHON, run_trial

SCRIPTS = Path(__file__).parent / "verify" / "scripts"
# No optimizer, because making one takes torch seconds of imports. The weight walks down to where its root is NaN.
WALK = """
import argparse
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--floor", type=float, default=-9)
parser.add_argument("--steps", type=int, default=60)
arguments = parser.parse_args()
torch.manual_seed(3)
weight = torch.ones((), requires_grad=True)
for step in range(arguments.steps):
    loss = weight.sqrt()
    loss.backward()
    weight.data = (weight.data - 0.2 * torch.rand(()) * weight.grad).clamp(min=arguments.floor)
    weight.grad = None
    print("score", 1 - weight.item())
"""


def git(folder, *words):
    who = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True).stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def repository(folder, files):
    write(folder, files)
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(folder, *words)
    return folder


def diff(file, old, new, *options):
    """Returns what `git diff` writes for this edit, which is then undone."""
    before = file.read_bytes()
    assert old.encode() in before
    file.write_bytes(before.replace(old.encode(), new.encode()))
    try:
        return git(file.parent, "diff", *options)
    finally:
        file.write_bytes(before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def one_trial(folder, *words, program=SCRIPT_PYTHON, variant="baseline", seed=0, timeout=None, writable=(), **typed):
    """Returns the record of a trial of `python WORDS`, with no short start before it."""
    with chdir(folder), Launcher(None) as launcher:
        experiment = plan_command(
            TypedCommand([program, *words], **typed), Request([], timeout=timeout, permissions=Permissions(writable))
        )
        return run_trial(experiment.record, experiment.job(variant, seed=seed), launcher.run)


def command_report(folder, *words):
    """Returns all that one run of `python WORDS` reported."""
    with chdir(folder), Launcher(None) as launcher:
        return launcher.run(plan_command(TypedCommand([SCRIPT_PYTHON, *words]), Request([])).job())


def printed_by(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
