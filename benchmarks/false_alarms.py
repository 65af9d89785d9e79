"""How often `compare` reports a finding between two simulated runs of the same code, over all variants.

Each simulated world gives every variant a failure rate drawn from its Jeffreys posterior in the reference, so even
a cure that never failed there sometimes does. Times and scores are drawn around the reference's."""

import random
import statistics
from collections.abc import Iterator

from benchmarks.measuring import ROOT, Row
from nanbench.results import stats
from nanbench.results.comparison import Comparison
from nanbench.results.records import Results, TimeToNan, TrialRecord
from nanbench.results.store import load_results
from nanbench.results.verdicts import Arm, studies

COLUMNS = ("Seeds", "Variants", "Pairs of runs", "With a finding", "95% interval")
PAIRS = 1000
TIME_SPREAD = 0.25


def measure() -> Iterator[Row]:
    reference = load_results(ROOT / "reports" / "reference")
    arms = [arm for study in studies(reference) if study.device == "cpu" for arm in study.arms.values() if arm.trials]
    for seeds in (10, 5):
        rng, tripped = random.Random(seeds), 0
        for _ in range(PAIRS):
            rates = [rng.betavariate(len(a.failed) + 0.5, len(a.trials) - len(a.failed) + 0.5) for a in arms]
            old, new = (_run(reference, arms, rates, seeds, rng) for _ in range(2))
            tripped += bool(Comparison(old, new).regressions)
        low, high = stats.failure_interval(tripped, PAIRS)
        yield seeds, len(arms), PAIRS, f"{tripped / PAIRS:.1%}", f"{low:.1%} to {high:.1%}"


def _run(reference: Results, arms: list[Arm], rates: list[float], seeds: int, rng: random.Random) -> Results:
    trials = [
        (_failure if rng.random() < rate else _survival)(arm, seed, rng)
        for arm, rate in zip(arms, rates, strict=True)
        for seed in range(seeds)
    ]
    return reference.with_trials(trials)


def _failure(arm: Arm, seed: int, rng: random.Random) -> TrialRecord:
    like, budget = rng.choice(arm.failed or arm.trials), arm.study.scenario.budget
    update = like.failed_at * rng.lognormvariate(0, TIME_SPREAD) if like.failed_at else rng.uniform(1, budget)
    time_to_nan = TimeToNan(updates=min(budget, max(1, round(update))), env_steps=0, seconds=0)
    return like.model_copy(update={"seed": seed, "status": "failed", "time_to_nan": time_to_nan})


def _survival(arm: Arm, seed: int, rng: random.Random) -> TrialRecord:
    like = rng.choice([trial for trial in arm.trials if trial.status != "failed"] or arm.trials)
    score = rng.gauss(statistics.fmean(arm.scores), statistics.stdev(arm.scores)) if len(arm.scores) > 1 else like.score
    status = "survived" if like.status == "failed" else like.status
    return like.model_copy(update={"seed": seed, "status": status, "score": score})
