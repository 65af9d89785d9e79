"""Simulated runs that are like the reference's, for measuring how often a rule about changes is wrong.

Each world gives every variant a failure rate drawn from its Jeffreys posterior in the reference, so even a cure that
never failed there sometimes does. Times and scores are drawn around the reference's.
"""

import functools
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from benchmarks.measuring import ROOT
from nanbench.results import stats
from nanbench.results.records import Results, TimeToNan, TrialRecord
from nanbench.results.store import load_results
from nanbench.results.verdicts import Arm, studies

TIME_SPREAD = 0.25


@dataclass(frozen=True)
class Behaviour:
    """How one variant truly behaves."""

    arm: Arm
    rate: float
    time_factor: float = 1.0

    @property
    def key(self) -> tuple[str, str]:
        return self.arm.scenario.name, self.arm.variant.name

    def trial(self, seed: int, rng: random.Random) -> TrialRecord:
        return self._failure(seed, rng) if rng.random() < self.rate else self._survival(seed, rng)

    def _failure(self, seed: int, rng: random.Random) -> TrialRecord:
        like, budget = rng.choice(self.arm.failed or self.arm.trials), self.arm.scenario.budget
        update = like.failed_at * rng.lognormvariate(0, TIME_SPREAD) if like.failed_at else rng.uniform(1, budget)
        time_to_nan = TimeToNan(updates=min(budget, max(1, round(update * self.time_factor))), env_steps=0, seconds=0)
        return like.model_copy(update={"seed": seed, "status": "failed", "time_to_nan": time_to_nan})

    def _survival(self, seed: int, rng: random.Random) -> TrialRecord:
        like = rng.choice([trial for trial in self.arm.trials if trial.status != "failed"] or self.arm.trials)
        score = rng.gauss(*_spread_of_scores(self.arm)) if len(self.arm.scores) > 1 else like.score
        status = "survived" if like.status == "failed" else like.status
        return like.model_copy(update={"seed": seed, "status": status, "score": score})


def _is_a_baseline(behaviour: Behaviour) -> bool:
    return behaviour.arm is behaviour.arm.baseline


def _takes_a_while(behaviour: Behaviour) -> bool:
    return _is_a_baseline(behaviour) and behaviour.arm.typical_failure > 50


PLANTED: dict[str, tuple[Callable[[Behaviour], bool], dict[str, float]]] = {
    "A baseline stops failing": (_is_a_baseline, {"rate": 0.0}),
    "A cure fails on every seed": (lambda each: each.arm.holds, {"rate": 1.0}),
    "A cure fails on 6 seeds in 10": (lambda each: each.arm.holds, {"rate": 0.6}),
    "A baseline fails four times as soon": (_takes_a_while, {"time_factor": 0.25}),
}
"""The real changes: which variants each can happen to, and what it does."""


@functools.cache
def reference() -> Results:
    return load_results(ROOT / "reports" / "reference")


def world(rng: random.Random) -> list[Behaviour]:
    return [Behaviour(a, rng.betavariate(len(a.failed) + 0.5, len(a.trials) - len(a.failed) + 0.5)) for a in _arms()]


def with_a_change(before: Sequence[Behaviour], name: str, rng: random.Random) -> tuple[list[Behaviour], Behaviour]:
    """Returns the world after one of the `PLANTED` changes, and the variant that it happened to."""
    can_happen_to, changes = PLANTED[name]
    chosen = rng.choice(list(filter(can_happen_to, before)))
    return [replace(each, **changes) if each is chosen else each for each in before], chosen  # type: ignore[arg-type]


def run(behaviours: Sequence[Behaviour], seeds: range, rng: random.Random) -> Results:
    trials = [each.trial(seed, rng) for each in behaviours for seed in seeds]
    return reference().model_copy(update={"trials": trials, "verdicts": []})


def share(count: int, total: int) -> str:
    low, high = stats.failure_interval(count, total)
    return f"{count / total:.1%} ({low:.1%} to {high:.1%})"


@functools.cache
def _arms() -> list[Arm]:
    return [arm for study in studies(reference()) if study.device == "cpu" for arm in study.arms.values() if arm.trials]


@functools.cache
def _spread_of_scores(arm: Arm) -> tuple[float, float]:
    return statistics.fmean(arm.scores), statistics.stdev(arm.scores)
