"""How each scenario has gone from night to night: its variants' lasting changes, and the changes to its setup."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import scipy  # its subpackages load on first use

from nanbench.plugin.terms import FEWEST_TRIALS
from nanbench.results import stats
from nanbench.results.change_points import FEWEST_NIGHTS, Criterion, NightValues, Values, lasting_changes
from nanbench.results.comparison import FEWEST_FOR_TIMES
from nanbench.results.history import HistoryRecord, NightStudy, NightVariant
from nanbench.results.records import Device, Verdict
from nanbench.results.setups import Difference

Measure = Literal["unusable", "rate", "time", "soundness", "verdict"]
LEAST_SHARE, LEAST_RATIO = 0.1, 1.25
"""The smallest changes of a share of the seeds, and of a median time, that are worth a mark."""


class Period(NamedTuple):
    """A variant's results over some nights, pooled."""

    nights: Sequence[NightVariant]

    @property
    def failures(self) -> list[int | None]:
        return [each for night in self.nights for each in night.failures]

    @property
    def rate(self) -> float:
        return statistics.fmean(each is not None for each in self.failures)

    @property
    def median_time(self) -> float | None:
        return stats.censored_median(self.failures)

    @property
    def soundness(self) -> float:
        return sum(night.sound for night in self.nights) / len(self.failures)

    @property
    def unusable(self) -> float:
        count = sum(night.unusable for night in self.nights)
        return count / (count + len(self.failures))

    @property
    def verdict(self) -> Verdict | None:
        """The commonest verdict."""
        return statistics.mode(night.verdict for night in self.nights)


class LastingChange(NamedTuple):
    variant: str
    night: int
    """The position in the history of the first night after the change."""
    measure: Measure
    before: Period
    after: Period


class NightlyTrend:
    """One scenario on one device, over the nights that ran it. A night is known by its position in the history."""

    def __init__(self, scenario: str, device: Device, studies: dict[int, NightStudy]) -> None:
        self.scenario, self.device, self.studies = scenario, device, studies
        self.title = studies[max(studies)].title
        self.variants: dict[str, dict[int, NightVariant]] = {
            name: {night: study.variants[name] for night, study in studies.items() if name in study.variants}
            for name in dict.fromkeys(name for study in reversed(studies.values()) for name in study.variants)
        }

    @cached_property
    def differences(self) -> dict[int, list[Difference]]:
        """The nights whose setup is not that of the night before, with how it differs."""
        pairs = itertools.pairwise(self.studies.items())
        found = {night: list(now.setup.differences_from(before.setup)) for (_, before), (night, now) in pairs}
        return {night: differences for night, differences in found.items() if differences}

    @cached_property
    def changes(self) -> list[LastingChange]:
        """Each variant's lasting changes. One that shows in several measures of its results is given only once."""
        found = []
        for name in self.variants:
            own: list[LastingChange] = []
            for change in self._changes_of(name):
                if all(abs(change.night - each.night) >= FEWEST_NIGHTS for each in own if each.measure != "unusable"):
                    own.append(change)
            found += own
        return sorted(found, key=lambda change: change.night)

    def usable_nights(self, variant: str) -> dict[int, NightVariant]:
        return {night: each for night, each in self.variants.get(variant, {}).items() if each.trials}

    def _changes_of(self, variant: str) -> Iterator[LastingChange]:
        for measure, (values_of, criterion) in _MEASURES.items():
            nights = {night: each for night, each in self.variants[variant].items() if values_of(each)}
            positions, results = list(nights), list(nights.values())
            samples = [
                NightValues(values_of(each), (*each.trials, each.sound, each.unusable, each.verdict))
                for each in results
            ]
            bounds = [0, *lasting_changes(samples, criterion), len(results)]
            for start, middle, end in zip(bounds, bounds[1:], bounds[2:], strict=False):
                before, after = Period(results[start:middle]), Period(results[middle:end])
                yield LastingChange(variant, positions[middle], measure, before, after)


def trends(history: HistoryRecord) -> list[NightlyTrend]:
    """Returns a trend for each scenario and device, in the order of the latest night that has it."""
    grouped: dict[tuple[str, Device], dict[int, NightStudy]] = defaultdict(dict)
    for position, night in reversed(list(enumerate(history.nights))):
        for study in night.studies:
            grouped[study.scenario, study.device][position] = study
    return [NightlyTrend(*key, dict(sorted(studies.items()))) for key, studies in grouped.items()]


def _whether_it_holds(night: NightVariant) -> Values:
    return [] if night.verdict in (None, "inconclusive") else [night.verdict in ("cures", "prevents")]


def _shares_differ(one: Values, other: Values) -> bool:
    return abs(statistics.fmean(one) - statistics.fmean(other)) >= LEAST_SHARE


def _majorities_differ(one: Values, other: Values) -> bool:
    return (statistics.fmean(one) > 0.5) != (statistics.fmean(other) > 0.5)


def _medians_differ(one: Values, other: Values) -> bool:
    sooner, later = sorted(map(statistics.median, (one, other)))
    return LEAST_RATIO * max(sooner, 1) <= later < math.inf


def _p_of_shares(lower: Values, higher: Values) -> float:
    return stats.p_higher_rate(int(sum(higher)), len(higher), int(sum(lower)), len(lower))


def _p_of_times(lower: Values, higher: Values) -> float:
    return float(scipy.stats.mannwhitneyu(higher, lower, alternative="greater", method="asymptotic").pvalue)


_OF_SHARES = Criterion(_shares_differ, _p_of_shares, FEWEST_TRIALS)
_MEASURES: dict[Measure, tuple[Callable[[NightVariant], Values], Criterion]] = {
    "unusable": (lambda night: [False] * len(night.trials) + [True] * night.unusable, _OF_SHARES),
    "rate": (lambda night: [each is not None for each in night.failures], _OF_SHARES),
    "time": (
        lambda night: [math.inf if each is None else each for each in night.failures],
        Criterion(_medians_differ, _p_of_times, FEWEST_FOR_TIMES),
    ),
    "soundness": (lambda night: [index < night.sound for index in range(len(night.trials))], _OF_SHARES),
    "verdict": (_whether_it_holds, Criterion(_majorities_differ, _p_of_shares)),
}
