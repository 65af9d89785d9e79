"""A scenario whose workers do the training."""

import pytest

from nanbench import load_results
from support import nanbench

SCENARIO = """
import sys
from dataclasses import dataclass

import torch

from nanbench import Scenario, Variant

@dataclass(frozen=True)
class Config:
    budget: int = 20
    start: float = 9.5

def work(trial, rank, config, weight):
    optimizer = torch.optim.SGD([weight], lr=0.1)
    while trial.running:
        optimizer.zero_grad()
        (weight * torch.tensor(config.start - trial.updates).sqrt()).sum().backward()
        optimizer.step()

def train(config, trial):
    trial.run_workers(work, 1, config, torch.ones(1, requires_grad=True))
    with open(LOG, "a") as log:
        print("traced" if sys.gettrace() else "plain", file=log)

SCENARIO = Scenario(
    title="A root", symptom="NaN", config=Config(), train=train, variants=[Variant("far", "fix", "Far", {"start": 99})]
)
"""


@pytest.mark.slow
def test_a_replay_names_a_workers_origin_and_traces_nothing_after_its_harm(tmp_path):
    log, folder = tmp_path / "log", tmp_path / "scenarios" / "in_a_worker"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text(f"LOG = {str(log)!r}" + SCENARIO)
    options = "--scenario-path", folder.parent, "--trial", "baseline:0", "--device", "cpu", "--out", tmp_path / "out"
    done = nanbench("reproduce", folder.name, *options, cwd=tmp_path)
    (trial,) = load_results(tmp_path / "out").trials
    assert (trial.failed_at, trial.origin.op, log.read_text().split()) == (11, "sqrt", ["plain", "plain"]), done.stderr
