"""The processes in which a scenario trains."""

import shutil
import subprocess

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


# Like the real one, it refuses to work in a fork of the process that started it.
DRIVER = """
#include <unistd.h>
static int started_in;
int cuInit(unsigned flags) { if (!started_in) started_in = getpid(); return started_in == getpid() ? 0 : 3; }
int cuDeviceGetCount(int *count) { *count = 1; return started_in == getpid() ? 0 : 3; }
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_a_scenario_whose_import_starts_the_gpus_driver_can_still_use_it(tmp_path):
    driver, folder = tmp_path / "libcuda.so.1", tmp_path / "scenarios" / "starts_cuda"
    compile_it = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", driver, "-xc", "-"]
    subprocess.run(compile_it, input=DRIVER, text=True, check=True)
    folder.mkdir(parents=True)
    start = f"import ctypes\nLOG, driver = '/dev/null', ctypes.CDLL({str(driver)!r})\ndriver.cuInit(0)"
    source = SCENARIO.replace("    trial.run_workers", "    assert driver.cuInit(0) == 0\n    trial.run_workers")
    (folder / "__init__.py").write_text(start + source)
    options = "--scenario-path", folder.parent, "--trial", "far:0", "--device", "cpu", "--out", tmp_path / "out"
    done = nanbench("reproduce", folder.name, *options, cwd=tmp_path, cold=True)
    assert [(trial.status, trial.updates) for trial in load_results(tmp_path / "out").trials] == [("survived", 20)], (
        done
    )
