"""The format of history.json: the little that is kept of each run. docs/results-format.md describes it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Literal

from pydantic import AwareDatetime

from nanbench.results.base import Record
from nanbench.results.records import Count, Device, Results, TrialRecord, Verdict
from nanbench.results.setups import StudySetup
from nanbench.results.verdicts import Arm, studies


class NightVariant(Record):
    verdict: Verdict | None
    trials: list[tuple[Count, Count | None]]
    """The seed of each usable trial, and the update of its failure if it failed."""
    sound: Count
    """How many of those trials stayed finite, hid nothing and reached the score of a cure."""
    unusable: Count

    @property
    def failures(self) -> list[int | None]:
        return [failed_at for _, failed_at in self.trials]


class NightStudy(Record):
    scenario: str
    title: str
    device: Device
    setup: StudySetup
    variants: dict[str, NightVariant]


class Night(Record):
    """One run, whether or not it was made at night."""

    name: str
    """The name of the run's folder."""
    started: AwareDatetime | None
    id: str
    """What tells the run from any other. It stays the same when a run with a start time is resumed."""
    studies: list[NightStudy]

    @classmethod
    def of(cls, results: Results, name: str) -> Night:
        summaries = [
            NightStudy(
                scenario=study.scenario.name,
                title=study.scenario.title,
                device=study.device,
                setup=StudySetup.of(study, results),
                variants={variant: _summary(arm) for variant, arm in study.arms.items() if arm.all_trials},
            )
            for study in studies(results)
        ]
        mark = str(results.started or [(trial.key, trial.failed_at, trial.seconds) for trial in results.trials])
        digest = hashlib.sha256(ascii((name, mark)).encode()).hexdigest()[:16]
        return cls(name=name, started=results.started, id=digest, studies=summaries)

    def is_a_copy_of(self, other: Night) -> bool:
        return self.started is not None and self.started == other.started and self.studies == other.studies


class HistoryRecord(Record):
    format: Literal[1] = 1
    nights: list[Night]

    def with_nights(self, more: Iterable[Night]) -> HistoryRecord:
        """Returns the history with these nights too. Those with no start time come first, in the order given."""
        nights: list[Night] = []
        for night in {each.id: each for each in (*self.nights, *more)}.values():
            if not any(map(night.is_a_copy_of, nights)):
                nights.append(night)
        return HistoryRecord(nights=sorted(nights, key=lambda each: (bool(each.started), each.started or 0)))


def _summary(arm: Arm) -> NightVariant:
    needed = arm.needed_score

    def is_sound(trial: TrialRecord) -> bool:
        has_learned = needed is None or (trial.score is not None and trial.score >= needed)
        return trial.status == "survived" and not arm.hides_the_fault(trial) and has_learned

    return NightVariant(
        verdict=arm.verdict,
        trials=[(trial.seed, trial.failed_at) for trial in arm.trials],
        sound=sum(map(is_sound, arm.trials)),
        unusable=len(arm.all_trials) - len(arm.trials),
    )
