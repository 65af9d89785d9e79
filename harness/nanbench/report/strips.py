"""Dot strips: one row per variant or detector, one mark per seed. The page draws them with CSS, so they reflow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nanbench.report import wording
from nanbench.results.detections import DetectorResult
from nanbench.results.verdicts import Arm


@dataclass(frozen=True)
class Axis:
    position: Callable[[float], float]
    """Maps a value to a percentage of the width."""
    ticks: Sequence[tuple[float, str]]
    is_log: bool = False


@dataclass(frozen=True)
class Mark:
    kind: str
    title: str
    x: float = 0.0
    y: float = 50.0


@dataclass(frozen=True)
class Strip:
    placed: list[Mark]
    beyond: list[Mark]
    """Seeds with no place on the axis: survivors and unusable trials."""


def linear_axis(end: int) -> Axis:
    magnitude = 10 ** math.floor(math.log10(max(1, end / 3)))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if end / (magnitude * factor) <= 4)
    return _axis(lambda value: 100 * min(value, end) / end, range(0, end + 1, step))


def log_axis(end: int) -> Axis:
    decades = math.log10(max(end, 10))
    axis = _axis(lambda value: 100 * math.log10(min(max(value, 1), end)) / decades, _powers_of_ten(max(end, 10)))
    return replace(axis, is_log=True)


def offset_axis(results: Sequence[DetectorResult]) -> Axis:
    """Returns an axis with zero in the middle, on which one update either side is as easy to see as a hundred."""
    sizes = (abs(offset) for result in results for offset in result.offsets.values())
    end = 10 ** math.ceil(math.log10(max([10, *sizes])))
    powers = _powers_of_ten(end)[1:]

    def position(value: float) -> float:
        return 50 + 50 * math.copysign(math.log1p(abs(value)), value) / math.log1p(end)

    shown = powers if len(powers) <= 2 else [powers[0], powers[-1]]
    return _axis(position, [*(-power for power in shown), 0, *shown])


def time_to_nan(arm: Arm, axis: Axis) -> Strip:
    strip = Strip([], [])
    for index, trial in enumerate(arm.all_trials):
        title = f"seed {trial.seed}: {wording.trial_outcome(trial)}"
        if trial.failed_at is None:
            strip.beyond.append(Mark(trial.status if trial.usable else "unusable", title))
        else:
            strip.placed.append(
                Mark("failed", title, axis.position(trial.failed_at), _lane(index, len(arm.all_trials)))
            )
    return strip


def detection(result: DetectorResult, axis: Axis) -> list[Mark]:
    return [
        Mark(timing(offset, 0), wording.lead(offset), axis.position(offset), _lane(index, len(result.offsets)))
        for index, offset in enumerate(result.offsets.values())
    ]


def timing(update: float, failed_at: float | None) -> str:
    """Returns the kind of mark for a firing. One in a run that does not fail counts as early."""
    if update == failed_at:
        return "same"
    return "early" if failed_at is None or update < failed_at else "late"


def _lane(index: int, count: int) -> float:
    """Returns a seed's own height in its strip, so that equal values do not hide each other."""
    return 100 * (index + 0.5) / count


def _powers_of_ten(end: int) -> list[int]:
    return [10**exponent for exponent in range(len(str(end)))]


def _axis(position: Callable[[float], float], ticks: Sequence[int]) -> Axis:
    return Axis(position, [(position(tick), f"{tick:,}") for tick in ticks])
