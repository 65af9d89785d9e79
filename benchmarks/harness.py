"""What the harness itself costs."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.measuring import NANBENCH, Row, timed
from nanbench.bench.backend import LocalBackend
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Experiment, Request, plan
from nanbench.evidence.trial import TrialReport
from nanbench.plugin.scaffold import write_scenario

COLUMNS = ("Measure", "Result", "Target")


def measure() -> Iterator[Row]:
    for command in ("--help", "list"):
        seconds = statistics.median(timed(*NANBENCH, command).seconds for _ in range(5))
        yield f"nanbench {command}", f"{seconds:.2f} s", "under 1 s"
    (experiment,), _ = plan(Request(["ppo_logstd"], assignments=["budget=240"]))
    first, later = _start_up(experiment)
    yield "Start-up of the first trial, and of each later one", f"{first:.1f} s, {later:.2f} s", "imports paid once"
    one, two = (_seconds_for_trials(experiment, jobs) for jobs in (1, 2))
    yield "Speed-up from one job to two (12 trials, imports included)", f"{one / two:.2f}x", ""
    few, many = _peak_while_running(30), _peak_while_running(300)
    yield "Memory of the planner and its server, 30 and 300 trials", f"{few:.0f} MB, {many:.0f} MB", "flat"


def _start_up(experiment: Experiment) -> tuple[float, float]:
    """The time that a trial takes, less the time in its training function."""
    costs = []
    with Launcher(experiment.plugin.source) as launcher:
        for _ in range(6):
            began = time.perf_counter()
            report = launcher.run(replace(experiment.job(), settings={"budget": 1}))
            assert isinstance(report, TrialReport)
            costs.append(time.perf_counter() - began - report.seconds)
    return costs[0], statistics.median(costs[1:])


def _seconds_for_trials(experiment: Experiment, jobs: int) -> float:
    began = time.perf_counter()
    list(LocalBackend(jobs).run([(experiment, experiment.job("tanh_head", seed=seed)) for seed in range(12)]))
    return time.perf_counter() - began


def _peak_while_running(trials: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_scenario("bandit", Path(folder))
        command = [*NANBENCH, "reproduce", "bandit", "--scenario-path", ".", "--set", "budget=5", "--device", "cpu"]
        peak = 0
        with subprocess.Popen(
            [*command, "--seeds", str(trials // 3)], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as run:
            assert run.stderr
            planner = psutil.Process(run.pid)
            for line in run.stderr:
                if line.startswith(b"[") and not line.startswith(f"[{trials}/".encode()):
                    peak = max(peak, sum(process.memory_info().rss for process in (planner, *planner.children())))
    return peak / 2**20
