"""What the page of a history shows: its sentences, and its plots on one axis of nights."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from nanbench.plugin.terms import BASELINE
from nanbench.report.wording import number, plural, share
from nanbench.results.change_points import FEWEST_NIGHTS
from nanbench.results.history import HistoryRecord, NightVariant
from nanbench.results.setups import Aspect
from nanbench.results.trends import LastingChange, Measure, NightlyTrend, Period, trends

ASPECTS: dict[Aspect, str] = {
    "libraries": "Libraries",
    "hardware": "Hardware",
    "source": "Source",
    "setting": "Settings",
}


class Plot(NamedTuple):
    """A value for each night, as SVG paths in a square of 100 by 100."""

    label: str
    latest: str
    """The latest value, and how recent that is."""
    dots: str
    levels: str
    """The value over each period between lasting changes."""
    bottom: str
    top: str


class Span(NamedTuple):
    """Consecutive nights with the same verdict, as percentages of the axis."""

    word: str
    left: float
    width: float
    title: str


class HistoryPage:
    def __init__(self, history: HistoryRecord) -> None:
        self.nights, self.trends = history.nights, trends(history)
        labels = [f"{each.started:%Y-%m-%d}" if each.started else each.name for each in self.nights]
        counts = Counter(labels)
        self.labels = [f"{each} (run {at})" if counts[each] > 1 else each for at, each in enumerate(labels, 1)]

    @cached_property
    def by_scenario(self) -> dict[str, list[NightlyTrend]]:
        grouped = defaultdict(list)
        for trend in self.trends:
            grouped[trend.scenario].append(trend)
        return {name: sorted(own, key=lambda trend: trend.device) for name, own in grouped.items()}

    @cached_property
    def changes(self) -> list[tuple[NightlyTrend, int, list[LastingChange]]]:
        """The lasting changes of each trend on each night, the latest first."""
        found = [
            (trend, night, list(own))
            for trend in self.trends
            for night, own in itertools.groupby(trend.changes, key=lambda change: change.night)
        ]
        return sorted(found, key=lambda each: -each[1])

    @property
    def summary(self) -> str:
        runs = plural(len(self.nights), "run")
        if self.changes:
            return f"{plural(len(self.changes), 'lasting change')} in {runs}."
        if all(len(trend.studies) < 2 * FEWEST_NIGHTS for trend in self.trends):
            return f"{runs} cannot show a lasting change, which takes {FEWEST_NIGHTS} of a scenario on each side."
        return f"No lasting change in {runs}."

    def sentence(self, change: LastingChange) -> str:
        before, after = change.before, change.after
        verdicts = [str(each.verdict).replace("_", " ") for each in (before, after)]
        verdict = 'The usual verdict went from "{}" to "{}".'.format(*verdicts) if len(set(verdicts)) > 1 else ""
        what = ""
        if change.measure == "unusable":
            shares = f"from {before.unusable:.0%} to {after.unusable:.0%}"
            what = f"The share of trials that end in an error, time out or are skipped went {shares}."
        elif change.measure == "rate":
            what = f"The failure rate went from {before.rate:.0%} to {after.rate:.0%}."
        elif change.measure == "time":
            times = f"from update {number(before.median_time)} to {number(after.median_time)}"
            what = f"The median time to NaN went {times}."
        elif change.measure == "soundness":
            shares = f"from {before.soundness:.0%} to {after.soundness:.0%}"
            what = f"The share of seeds that learn and hide nothing went {shares}."
        return f"{what} {verdict}".strip()

    def context(self, trend: NightlyTrend, night: int) -> str:
        """Says how the setup changed on the night, and on those so near that noise could have moved the mark."""
        near = [each for each in trend.differences if abs(each - night) < FEWEST_NIGHTS]
        texts = {each: "; ".join(difference.text for difference in trend.differences[each]) for each in near}
        sentences = [f"{'That night' if each == night else f'On {self.labels[each]}'}: {texts[each]}." for each in near]
        return " ".join(sentences) or "The source, settings, libraries and hardware did not change around then."

    def anchor(self, trend: NightlyTrend) -> str:
        return f"scenario--{trend.scenario}"

    def start_of(self, night: float) -> float:
        """Returns the left edge of a night, as a percentage of the axis."""
        return round(100 * night / len(self.nights), 2)

    def charted(self, trend: NightlyTrend) -> list[str]:
        """Returns the variants that get plots: the baseline, and any whose rate or time has changed."""
        changed = (each.variant for each in trend.changes if each.measure in ("rate", "time"))
        return [name for name in dict.fromkeys([BASELINE, *changed]) if trend.usable_nights(name)]

    def rate_plot(self, trend: NightlyTrend, variant: str) -> Plot:
        night, result = max(trend.usable_nights(variant).items())
        failed = sum(each is not None for each in result.failures)
        latest = f"{self._when(night)}: {share(failed, len(result.trials), 'seed')}"
        paths = self._paths(trend, variant, "rate", lambda period: period.rate)
        return Plot("Failure rate", latest, *paths, "0%", "100%")

    def time_plot(self, trend: NightlyTrend, variant: str) -> Plot | None:
        """Returns the nightly medians on a log axis, or None if most seeds survive on every night."""
        medians = [Period([each]).median_time for each in trend.usable_nights(variant).values()]
        if not (times := [max(each, 1) for each in medians if each is not None]):
            return None
        # With room to halve and to double, the noise of a steady series does not fill the plot.
        low, high = max(1, math.floor(min(times) / 2)), math.ceil(2 * max(times))

        def height(period: Period) -> float | None:
            time = period.median_time
            return None if time is None else math.log(max(time, 1) / low, high / low)

        value = "at least half survive" if medians[-1] is None else f"update {number(medians[-1])}"
        latest = f"{self._when(max(trend.usable_nights(variant)))}: {value}"
        return Plot(
            "Median time to NaN", latest, *self._paths(trend, variant, "time", height), number(low), number(high)
        )

    def spans(self, nights: dict[int, NightVariant]) -> Iterator[Span]:
        def word_on(night: int) -> str | None:
            if night not in nights:
                return None
            return nights[night].verdict if nights[night].trials else "unusable"

        for word, group in itertools.groupby(range(len(self.nights)), key=word_on):
            if word and (own := list(group)):
                dates = " to ".join(self.labels[night] for night in sorted({own[0], own[-1]}))
                yield Span(word, self.start_of(own[0]), self.start_of(len(own)), f"{dates}: {word.replace('_', ' ')}")

    def differences(self, trend: NightlyTrend, aspect: Aspect) -> dict[int, str]:
        texts = {night: [d.text for d in own if d.aspect == aspect] for night, own in trend.differences.items()}
        return {night: "; ".join(own) for night, own in texts.items() if own}

    def _when(self, night: int) -> str:
        return "latest" if night == len(self.nights) - 1 else f"no result since {self.labels[night]}"

    def _paths(
        self, trend: NightlyTrend, variant: str, measure: Measure, height: Callable[[Period], float | None]
    ) -> tuple[str, str]:
        nights, dots, levels = trend.usable_nights(variant), [], []
        for night, result in nights.items():
            if (y := height(Period([result]))) is not None:
                dots.append(f"M{self.start_of(night + 0.5):g} {100 - 100 * y:.0f}h0")
        # A change in the rate moves the median too, and is given only once.
        steps = (each.night for each in trend.changes if each.variant == variant and each.measure in ("rate", measure))
        for start, end in itertools.pairwise([min(nights), *steps, max(nights) + 1]):
            if (y := height(Period([each for night, each in nights.items() if start <= night < end]))) is not None:
                levels.append(f"M{self.start_of(start):g} {100 - 100 * y:.0f}H{self.start_of(end):g}")
        return "".join(dots), "".join(levels)
