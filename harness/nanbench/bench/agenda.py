"""Which of one scenario's trials are wanted on one device, and which of those can start."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nanbench.bench.job import Job
from nanbench.bench.plan import Experiment
from nanbench.evidence.precedent import Precedent
from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS
from nanbench.results import stats
from nanbench.results.records import Device, TrialKey, TrialRecord
from nanbench.results.rules import SIGNIFICANCE

Ended = Mapping[TrialKey, TrialRecord]
"""The trials that are not to be run: the usable ones that were stored, and those that have just ended."""


@dataclass(frozen=True)
class Agenda:
    """Runs the baseline before the variants, which follow the value and the operation by which it failed."""

    experiment: Experiment
    device: Device
    seeds: range
    search: int | None = None
    """How many baseline runs may be spent on finding seeds that fail. If too few do, the variants are left out."""

    def wanted(self, ended: Ended) -> list[TrialKey]:
        """Returns the trials that are asked for, as far as can be told by now."""
        baseline, variants = self._baseline_seeds(ended), self._variant_seeds(ended)
        return [
            self._key(name, seed)
            for name in self.experiment.variants
            for seed in (baseline if name == BASELINE else variants)
        ]

    def ready(self, ended: Ended) -> dict[TrialKey, Job]:
        left = [key for key in self.wanted(ended) if key not in ended]
        return {key: self._job(key, ended) for key in [key for key in left if key[1] == BASELINE] or left}

    def _key(self, variant: str, seed: int) -> TrialKey:
        return self.experiment.plugin.name, variant, self.device, seed

    def _baseline(self, ended: Ended, seeds: range) -> list[TrialRecord]:
        return [ended[key] for seed in seeds if (key := self._key(BASELINE, seed)) in ended]

    def _is_rare(self, ended: Ended) -> bool:
        """Whether the baseline fails on so few of the first seeds that a fix could pass them all by luck."""
        first = self._baseline(ended, self.seeds)
        usable, failed = sum(trial.usable for trial in first), sum(trial.status == "failed" for trial in first)
        if self.search is None or len(first) < len(self.seeds) or usable < FEWEST_TRIALS:
            return False
        return stats.p_higher_rate(failed, usable, 0, usable) > SIGNIFICANCE

    def _baseline_seeds(self, ended: Ended) -> range:
        """Returns the first seeds, and for a rare failure as many more as could still be needed."""
        seeds = self.seeds
        while self._is_rare(ended) and len(seeds) < (self.search or 0):
            passed = sum(trial.status != "failed" for trial in self._baseline(ended, seeds))
            if len(seeds) - passed >= len(self.seeds):
                break
            seeds = range(seeds.start, min(seeds.start + len(self.seeds) + passed, seeds.start + (self.search or 0)))
        return seeds

    def _variant_seeds(self, ended: Ended) -> range | list[int]:
        seeds = self._baseline_seeds(ended)
        trials = self._baseline(ended, seeds)
        if self.search is None or len(trials) < len(seeds):
            return self.seeds
        failing = [trial.seed for trial in trials if trial.status == "failed"]
        if len(seeds) > len(self.seeds):
            return failing if len(failing) >= FEWEST_TRIALS else []
        usable = sum(trial.usable for trial in trials)
        return self.seeds if len(failing) >= FEWEST_TRIALS or 2 * len(failing) > usable else []

    def _job(self, key: TrialKey, ended: Ended) -> Job:
        _, variant, _, seed = key
        job = self.experiment.job(variant, self.device, seed)
        return job if variant == BASELINE else replace(job, precedent=self._precedent_for(seed, ended))

    def _precedent_for(self, seed: int, ended: Ended) -> Precedent | None:
        """Returns how the baseline failed with this seed, or else with another. Not every trace shows the drift."""
        trials = self._baseline(ended, self._baseline_seeds(ended))
        known = {trial.seed: trial.precedent for trial in trials if trial.precedent}
        if not known:
            return None
        precedent = known.get(seed) or replace(next(iter(known.values())), born_at=0, inputs={}, course=[])
        runaways = (each.runaway for each in (precedent, *known.values()) if each.runaway)
        return replace(precedent, runaway=next(runaways, None))
