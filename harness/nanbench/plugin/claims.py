"""A scenario's claims and exhibits, and `Evidence`, which is the trials as they see them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from nanbench.errors import NotTestable
from nanbench.plugin.terms import BASELINE, FEWEST_TRIALS

if TYPE_CHECKING:
    from nanbench.results.records import TrialRecord
    from nanbench.results.verdicts import Arm, Study


class Finding(NamedTuple):
    holds: bool
    evidence: str


@dataclass(frozen=True)
class Claim:
    """A statement from the public report. Its test may raise `NotTestable`."""

    statement: str
    test: Callable[[Evidence], Finding]


@dataclass(frozen=True)
class Exhibit:
    """A table of the scenario's own for the report. `rows` may raise `NotTestable` to leave it out."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Callable[[Evidence], Sequence[Sequence[object]]]
    answer: Callable[[Evidence], str] | None = None
    """Says what the table shows. A title that asks a question needs one. It too may raise `NotTestable`."""


class Evidence:
    """One scenario's trials on one device. Asking for trials that were not run raises `NotTestable`."""

    def __init__(self, study: Study) -> None:
        self._study = study

    def has(self, variant: str) -> bool:
        if all(known.name != variant for known in self._study.scenario.variants):
            raise LookupError(f"there is no variant {variant!r}")
        return variant in self._study.arms and bool(self._study.arms[variant].trials)

    def __getitem__(self, variant: str) -> Arm:
        """A variant's usable `trials`, those that `failed`, `median_time`, `median_score` and `describe()`."""
        if not self.has(variant):
            was_run = variant in self._study.arms and self._study.arms[variant].all_trials
            raise NotTestable(f"No trial of {variant} was {'usable' if was_run else 'run'}.")
        return self._study.arms[variant]

    def failures(self, variant: str = BASELINE) -> Sequence[TrialRecord]:
        if not self[variant].failed:
            raise NotTestable(f"No trial of {variant} failed.")
        return self[variant].failed

    def in_most_failures(self, holds: Callable[[TrialRecord], bool], what: str, variant: str = BASELINE) -> Finding:
        """Confirmed when `holds` is true of more than half the failures. `what` starts the sentence."""
        failures = self.failures(variant)
        count = sum(map(holds, failures))
        return Finding(2 * count > len(failures), f"{what} in {count} of {len(failures)} failures of {variant}.")

    def prevents(self, *variants: str) -> Finding:
        """Confirmed when no trial of these variants failed."""
        arms = self._comparable(variants)
        return Finding(not any(arm.failed for arm in arms), self._side_by_side(arms))

    def does_not_prevent(self, *variants: str) -> Finding:
        """Confirmed when each of these variants still has failures."""
        arms = self._comparable(variants)
        return Finding(all(arm.failed for arm in arms), self._side_by_side(arms))

    def _comparable(self, variants: Sequence[str]) -> list[Arm]:
        arms = [self[variant] for variant in variants]
        if any(arm.outcome == "inconclusive" for arm in arms):
            why = "the baseline did not fail, or a variant's runs are too few or too short to tell"
            raise NotTestable(f"There are fewer than {FEWEST_TRIALS} usable trials, {why}.")
        if put_off := [arm.variant.name for arm in arms if arm.judgement.rule == "forecast"]:
            why = f"With {', '.join(put_off)} no trial failed, but one that ran for longer is forecast to."
            raise NotTestable(f"{why} {self._side_by_side(arms)}")
        if stalled := [arm.variant.name for arm in arms if arm.outcome == "stalls"]:
            why = f"With {', '.join(stalled)} the agent neither failed nor learned, so a longer run may still fail."
            raise NotTestable(f"{why} {self._side_by_side(arms)}")
        return arms

    def _side_by_side(self, arms: Sequence[Arm]) -> str:
        sentences = [f"{arm.variant.name}: {arm.describe()}." for arm in (*arms, self[BASELINE])]
        return " ".join([*sentences, f"The budget is {self._study.scenario.budget:,} updates."])
