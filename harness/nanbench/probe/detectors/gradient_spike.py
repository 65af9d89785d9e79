"""The check that people write for themselves: a gradient norm far above its recent median."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from nanbench.evidence.text import figure
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detector, RoutineStep
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_FACTOR, _WINDOW, _FEWEST = 10, 100, 20


class GradientSpikeDetector(Detector):
    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._recent: WeakKeyDictionary[WatchedOptimizer, deque[float]] = WeakKeyDictionary()

    @property
    def _is_open(self) -> bool:
        return not self.ledger.has_fired("gradient_spike") and "gradient_spike" not in self.ledger.left_to_the_scenario

    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        if self._is_open and (gradients.subjects or gradients.is_on_device):
            self.checks.add(gradients, lambda check: self._judge(watched, check))

    def after_routine_updates(self, updates: Sequence[RoutineStep]) -> None:
        for watched in {watched for _, watched, _ in updates} if self._is_open else ():
            own = [(update, norm) for update, each, norm in updates if each is watched]
            recent, norms = self._recent_of(watched), [norm for _, norm in own]
            # A median for each would be slow. No window's is below the norm that fills the lower half of a window.
            if len(recent) == _WINDOW and max(norms) <= _FACTOR * sorted([*recent, *norms])[_WINDOW // 2 - 1]:
                recent.extend(norms)
                continue
            for update, norm in own:
                if message := _spike(recent, norm):
                    self.ledger.fire("gradient_spike", message)
                    self.ledger.stamp(update)
                    return

    def _judge(self, watched: WatchedOptimizer, check: Check) -> None:
        if math.isfinite(norm := check.total()) and (message := _spike(self._recent_of(watched), norm)):
            self.ledger.fire("gradient_spike", message, check.clock)

    def _recent_of(self, watched: WatchedOptimizer) -> deque[float]:
        return self._recent.setdefault(watched, deque(maxlen=_WINDOW))


def _spike(recent: deque[float], norm: float) -> str | None:
    """Add the norm to the recent ones. Returns a sentence if it is far above them."""
    median = statistics.median(recent) if len(recent) >= _FEWEST else 0.0
    recent.append(norm)
    is_spike = norm > _FACTOR * median > 0
    return f"The gradient norm was {figure(norm)}, against a median of {figure(median)}" if is_spike else None
