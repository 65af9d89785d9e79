"""CPU time of a watched trial over the same trial unwatched; median and range of 3 pairs. Target: 1.10x."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.measuring import Row, on_one_core, paired, ratio
from nanbench.bench.job import Job
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request, plan
from nanbench.evidence.trial import TrialReport

COLUMNS = ("Scenario", "Variant", "Updates", "Watched / bare", "Same weights")


def measure() -> Iterator[Row]:
    for experiment in plan(Request(["all"]))[0]:
        if experiment.setup:  # a command is always watched, and `overhead` has what that costs
            continue
        # By convention a scenario lists its cure first. A poisoned run would stop early only when watched.
        variant = experiment.plugin.scenario.variants[0].name
        job = experiment.job(variant)  # whole, since samples are densest at the start
        with on_one_core(), Launcher(experiment.plugin.source) as launcher:
            pairs = paired(partial(_run, launcher, replace(job, watched=False)), partial(_run, launcher, job), 3)
        same = all(bare.weights_digest and bare.weights_digest == watched.weights_digest for bare, watched in pairs)
        cost = ratio([watched.cpu_seconds / bare.cpu_seconds for bare, watched in pairs])
        yield experiment.plugin.name, variant, pairs[0][0].updates, cost, "yes" if same else "NO"


def _run(launcher: Launcher, job: Job) -> TrialReport:
    outcome = launcher.run(job)
    if not isinstance(outcome, TrialReport):
        raise RuntimeError(outcome.reason)
    return outcome
