"""How many decades each measured value is from giving out, and when it will if it goes on as it has."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nanbench.evidence.flow import DECADES_IN_A_UNIT, Magnitude, Quantity

Limit = Literal["overflow", "exponent", "zero", "one"]
# As shares of the headroom that a value began with.
_STEP, _LOST_WHEN_DRIFTING, _LOST_WHEN_ALARMING = 0.03, 0.12, 0.5
_STEPS_IN_A_TREND = 3
_ORDINARY, _WITH_A_LIMIT = 10.0, ("exponent", "saturates", "edge", "divisor", "logarithm")
_AGES_AHEAD, _AGES_AHEAD_OF_A_DRIFT = 3, 12


def headroom(quantity: Quantity, now: Magnitude) -> dict[Limit, float]:
    """Returns the decades that are left before each limit that the value's uses give it."""
    uses, limits = quantity.uses, now.format
    # Nearly every tensor gets squared somewhere: in a loss, a variance, a norm or Adam. A loss has been already.
    is_final = quantity.kind == "number" or (now.size == 1 and quantity.has_gradient and quantity.kind != "parameter")
    top = math.log10(limits.largest) / (1 if is_final and "squared" not in uses else 2)
    bottom = math.log10(limits.smallest) / (2 if "squared" in uses else 1)
    left: dict[Limit, float] = {"overflow": top - math.log10(max(now.peak, 1.0))}
    if "guarded" in uses:
        return left
    if "exponent" in uses:
        reach = math.log10(limits.largest) / (2 if uses & {"squared", "divisor"} else 1)
        left["exponent"] = reach - DECADES_IN_A_UNIT * max(now.peak if "divisor" in uses else now.high, 0.0)
    elif "saturates" in uses:
        left["one"] = -math.log10(limits.step / 4) - 2 * DECADES_IN_A_UNIT * now.peak
    elif "edge" in uses and now.peak < 1:
        left["one"] = math.log10((1 - now.peak) / limits.step)
    elif uses & {"divisor", "logarithm"} and "spread" not in uses and now.low > 0:
        left["zero"] = math.log10(min(now.low, 1.0)) - bottom
    return left


class Forecast(NamedTuple):
    quantity: Quantity
    limit: Limit
    update: int
    """About when it will get there."""
    is_alarming: bool


@dataclass
class _Trend:
    """The updates at which a headroom was first seen to be a step lower than before, each with that headroom."""

    points: list[tuple[int, float]]

    def add(self, update: int, left: float) -> bool:
        """Returns whether it has gone a step down. What it has won back no longer counts."""
        step = _STEP * max(self.points[0][1], 1.0)
        while len(self.points) > 1 and left > self.points[-1][1] + 2 * step:
            self.points.pop()
        if is_lower := left <= self.points[-1][1] - step and update > self.points[-1][0]:
            self.points.append((update, left))
        return is_lower


class Trends:
    """Follows the headroom of every quantity from sample to sample."""

    def __init__(self) -> None:
        self._trends: dict[tuple[Quantity, Limit], _Trend] = {}

    def review(self, measured: list[Quantity], update: int) -> list[Forecast]:
        """Returns the quantities that have drifted further, those with an operation's own limit first.

        A forecast is alarming if half of the headroom has gone, in three steps or more, and the rest will within
        three times the run's age.
        """
        forecasts = []
        for quantity in measured:
            early, late = quantity.early, quantity.late
            if early is None or late is None or (late.peak < _ORDINARY and quantity.uses.isdisjoint(_WITH_A_LIMIT)):
                continue
            for limit, left in headroom(quantity, late).items():
                if (quantity, limit) not in self._trends:
                    start = quantity.early_update, headroom(quantity, early).get(limit, left)
                    self._trends[quantity, limit] = _Trend([start])
                trend = self._trends[quantity, limit]
                first = trend.points[0][1]
                if trend.add(update, left) and first > 1 and (lost := 1 - left / first) >= _LOST_WHEN_DRIFTING:
                    then, left_then = trend.points[-_STEPS_IN_A_TREND:][0]
                    ahead = max(left, 0.0) * (update - then) / (left_then - left)
                    if ahead > _AGES_AHEAD_OF_A_DRIFT * update:
                        continue
                    is_steady = len(trend.points) > _STEPS_IN_A_TREND
                    is_alarming = is_steady and lost >= _LOST_WHEN_ALARMING and ahead <= _AGES_AHEAD * update
                    forecasts.append(Forecast(quantity, limit, update + math.ceil(ahead), is_alarming))
        return sorted(forecasts, key=lambda forecast: (forecast.limit == "overflow", forecast.update))
