"""The check that people write for themselves: a gradient norm far above its recent median."""

from __future__ import annotations

import math
import statistics
from collections import deque
from weakref import WeakKeyDictionary

from nanbench.evidence.text import figure
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_FACTOR, _WINDOW, _FEWEST = 10, 100, 20


class GradientSpikeDetector(Detector):
    """Runs only in trials, where it is there to be compared with the others."""

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._recent: WeakKeyDictionary[WatchedOptimizer, deque[float]] = WeakKeyDictionary()

    @property
    def is_needed(self) -> bool:
        return self.ledger.is_trial

    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        if not self.ledger.has_fired("gradient_spike") and "gradient_spike" not in self.ledger.left_to_the_scenario:
            self.checks.add(gradients, lambda check: self._judge(watched, check))

    def _judge(self, watched: WatchedOptimizer, check: Check) -> None:
        norm, recent = check.total(), self._recent.setdefault(watched, deque(maxlen=_WINDOW))
        if not math.isfinite(norm):
            return
        if len(recent) >= _FEWEST and norm > _FACTOR * (median := statistics.median(recent)) > 0:
            message = f"The gradient norm was {figure(norm)}, against a median of {figure(median)}"
            self.ledger.fire("gradient_spike", message, check.clock)
        recent.append(norm)
