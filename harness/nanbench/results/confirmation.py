"""A night's findings, less those that fresh seeds do not bear out. docs/nightly.md gives the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS
from nanbench.results.comparison import Comparison, Regression
from nanbench.results.records import Device, Results
from nanbench.results.verdicts import Arm

FEWEST_FRESH_SEEDS = 20


class Rerun(NamedTuple):
    """Some variants of a scenario, to be run with its baseline on seeds that neither run has used."""

    scenario: str
    device: Device
    variants: list[str]
    seeds: range


class ConfirmedComparison(Comparison):
    """A comparison in which every baseline must fail, and a finding stands only if fresh seeds give one too."""

    def __init__(self, old: Results, new: Results, run_again: Callable[[Rerun], Results]) -> None:
        super().__init__(old, new)
        suspected = _findings(Comparison(old, new), lambda baseline: not baseline.mostly_fails)
        self._standing = [found for found in suspected if found.is_certain]
        self.dismissals: list[str] = []
        """A sentence on each finding that fresh seeds did not confirm."""
        by_study = defaultdict(list)
        for found in suspected:
            if not found.is_certain:
                by_study[found.scenario, found.device].append(found)
        for findings in by_study.values():
            self._settle(findings, Comparison(old, run_again(self._rerun_of(findings))))

    @cached_property
    def regressions(self) -> list[Regression]:
        return self._standing

    def notes(self) -> Iterator[str]:
        yield from self.dismissals
        yield from super().notes()

    def _rerun_of(self, findings: list[Regression]) -> Rerun:
        study = self.new_studies[findings[0].scenario, findings[0].device]
        first = 1 + max(trial.seed for run in (self.old, self.new) for trial in run.trials)
        seeds = range(first, first + max(FEWEST_FRESH_SEEDS, len(study.baseline.all_trials)))
        return Rerun(study.scenario.name, study.device, list(dict.fromkeys(each.variant for each in findings)), seeds)

    def _settle(self, findings: list[Regression], fresh: Comparison) -> None:
        found_again = {each.variant for each in _findings(fresh, _clearly_survives)}
        for found in findings:
            arm = fresh.new_studies[found.scenario, found.device].arms[found.variant]
            if len(arm.trials) < FEWEST_TRIALS:
                outcome = "Too few trials on fresh seeds were usable to show otherwise"
            elif found.variant in found_again:
                outcome = f"Fresh seeds confirm it: {arm.describe()}"
            else:
                self.dismissals.append(
                    f"{found.subject}: {found.message}. Fresh seeds do not confirm it: {arm.describe()}."
                )
                continue
            self._standing.append(found._replace(message=f"{found.message}. {outcome}"))


def _clearly_survives(baseline: Arm) -> bool:
    return baseline.interval is not None and baseline.interval[1] < 0.5


def _findings(comparison: Comparison, does_not_fail: Callable[[Arm], bool]) -> list[Regression]:
    """Returns the comparison's regressions, and one for each other baseline that does not fail."""
    found = list(comparison.regressions)
    known = {(each.scenario, each.device) for each in found if each.variant == BASELINE and not each.is_certain}
    for key, study in comparison.new_studies.items():
        if (baseline := study.baseline).trials and does_not_fail(baseline) and key not in known:
            found.append(comparison.regression(baseline, f"the baseline does not fail: {baseline.describe()}"))
    return found
