"""Which of one scenario's trials are wanted on one device, and which of those can start."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nanbench.bench.job import Job
from nanbench.bench.plan import Experiment
from nanbench.evidence.precedent import Precedent
from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS
from nanbench.results import stats
from nanbench.results.records import Device, TrialKey, TrialRecord
from nanbench.results.rules import SIGNIFICANCE, passes_its_first_seed

Ended = Mapping[TrialKey, TrialRecord]
"""The trials that are not to be run: the usable ones that were stored, and those that have just ended."""
_LEAST_PATIENCE, _TIMES_THE_BASELINE = 120.0, 5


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
        return [self._key(name, seed) for name in self.experiment.variants for seed in self._seeds_of(name, ended)]

    def ready(self, ended: Ended) -> dict[TrialKey, Job]:
        left = [key for key in self.wanted(ended) if key not in ended]
        return {key: self._job(key, ended) for key in [key for key in left if key[1] == BASELINE] or left}

    def _key(self, variant: str, seed: int) -> TrialKey:
        return self.experiment.plugin.name, variant, self.device, seed

    def _seeds_of(self, variant: str, ended: Ended) -> Sequence[int]:
        if variant == BASELINE:
            return self._baseline_seeds(ended)
        seeds, first = self._variant_seeds(ended), self._first_failure(ended, self._baseline_seeds(ended))
        if not (first and self._is_screened(variant)):
            return seeds
        return sorted({first.seed, *seeds}) if self._has_passed(variant, first, ended) else [first.seed]

    def _is_screened(self, variant: str) -> bool:
        """Whether the variant is a diagnosis's candidate, which has to pass one failing seed before it gets others."""
        return any(each.name == variant and each.candidate is not None for each in self.experiment.record.variants)

    def _first_failure(self, ended: Ended, seeds: range) -> TrialRecord | None:
        return next((trial for trial in self._baseline(ended, seeds) if trial.status == "failed"), None)

    def _has_passed(self, variant: str, failure: TrialRecord, ended: Ended) -> bool:
        trial = ended.get(self._key(variant, failure.seed))
        return trial is not None and passes_its_first_seed(trial)

    def _is_worth_a_search(self, ended: Ended) -> bool:
        """Whether more failing seeds would be of use. They are of none while every candidate may yet be dropped."""
        first, variants = self._first_failure(ended, self.seeds), set(self.experiment.variants) - {BASELINE}
        if not (first and variants):
            return True
        return any(not self._is_screened(each) or self._has_passed(each, first, ended) for each in variants)

    def _baseline(self, ended: Ended, seeds: range) -> list[TrialRecord]:
        return [ended[key] for seed in seeds if (key := self._key(BASELINE, seed)) in ended]

    def _is_rare(self, ended: Ended) -> bool:
        """Whether the baseline fails on so few of the first seeds that a fix could pass them all by luck."""
        first = self._baseline(ended, self.seeds)
        usable, failed = sum(trial.usable for trial in first), sum(trial.status == "failed" for trial in first)
        if self.search is None or len(first) < len(self.seeds) or usable < FEWEST_TRIALS:
            return False
        return stats.p_higher_rate(failed, usable, 0, usable) > SIGNIFICANCE and self._is_worth_a_search(ended)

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
        if variant == BASELINE:
            return job
        if self._is_screened(variant) and job.timeout == math.inf:
            job = replace(job, timeout=self._patience(ended))
        return replace(job, precedent=self._precedent_for(seed, ended))

    def _patience(self, ended: Ended) -> float:
        """Returns a time limit for a candidate, since nobody has read it and it may loop for ever."""
        budget = self.experiment.plugin.scenario.config.budget or math.inf
        trials = (each for each in self._baseline(ended, self._baseline_seeds(ended)) if each.usable)
        paces = [each.seconds * max(1, budget / max(1, each.updates)) for each in trials]
        return _LEAST_PATIENCE + _TIMES_THE_BASELINE * max(paces, default=math.inf)

    def _precedent_for(self, seed: int, ended: Ended) -> Precedent | None:
        """Returns how the baseline failed with this seed, or else with another. Not every trace shows the drift."""
        trials = self._baseline(ended, self._baseline_seeds(ended))
        known = {trial.seed: trial.precedent for trial in trials if trial.precedent}
        if not known:
            return None
        precedent = known.get(seed) or replace(next(iter(known.values())), born_at=0, inputs={}, course=[])
        runaways = (each.runaway for each in (precedent, *known.values()) if each.runaway)
        return replace(precedent, runaway=next(runaways, None))
