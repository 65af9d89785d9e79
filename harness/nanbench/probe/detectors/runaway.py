"""The detector that samples, in a variant's trial, the value that ran away in the baseline."""

from __future__ import annotations

import math

from nanbench.evidence.flow import Quantity
from nanbench.evidence.observation import Harm
from nanbench.evidence.operations import ARITHMETIC_USES
from nanbench.probe.follow.counterpart import Counterpart
from nanbench.probe.follow.magnitudes import Reading
from nanbench.probe.follow.meter import Meter
from nanbench.probe.steps.checks import CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_EVENTS_IN_A_SAMPLE = 500_000
_FEWEST_BETWEEN_SAMPLES, _SHARE_OF_AGE = 2, 0.03
_MOST_MISSES = 3
"""After this many samples without the value, and none with it, it is taken to have been edited away."""


class RunawayDetector(Detector):
    """Follows the value's function until it has been read, each time that the run has grown by a small share."""

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._runaway = ledger.precedent.runaway if ledger.precedent else None
        self._statement = Counterpart(self._runaway.statement if self._runaway else None, tracer.frames, self._forget)
        self._meter = Meter(
            tracer.frames, ledger.traced_update, tracer.paused, self._statement.is_its_function, self._on_reading
        )
        self._next_update: float = 0
        self._misses, self._is_sampling = 0, False
        self._found: tuple[float, Quantity] | None = None
        """The value's extreme in the sample that is being taken."""

    @property
    def is_needed(self) -> bool:
        return self._runaway is not None

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        self._begin_if_due()

    def after_update(self) -> None:
        if self._is_sampling and not self._meter.is_elsewhere and (self._found or not self._meter.is_on):
            self._end_sample()
        self._begin_if_due()

    def on_harm(self, harm: Harm) -> None:
        self.stop()

    def at_end(self, is_early: bool | None) -> None:
        self.stop()

    def stop(self) -> None:
        self._meter.end()
        self._next_update, self._is_sampling = math.inf, False

    def _begin_if_due(self) -> None:
        if not self._is_sampling and self.ledger.progress.updates + 1 >= self._next_update:
            self._is_sampling = self._meter.begin("thorough", _EVENTS_IN_A_SAMPLE)

    def _end_sample(self) -> None:
        self._meter.end()
        followed, update = self.ledger.followed, self.ledger.progress.updates
        if self._found:
            value, quantity = self._found
            followed.values.append((update, value))
            followed.dtype = quantity.late.dtype if quantity.late else ""
            followed.is_an_exponential |= self._meter.flow.is_an_exponential(quantity)
        self._misses += not followed.values
        gap = max(_FEWEST_BETWEEN_SAMPLES, int(update * (_SHARE_OF_AGE if self._found else 0.5)))
        self._next_update = update + gap if self._misses < _MOST_MISSES else math.inf
        self._is_sampling, self._found = False, None

    def _on_reading(self, quantity: Quantity, reading: Reading) -> None:
        runaway, magnitude = self._runaway, reading.magnitude
        if not (self._statement.take(quantity.line) and runaway and magnitude):
            return
        if (quantity.name, quantity.role, sorted(quantity.uses & ARITHMETIC_USES)) == (
            runaway.name,
            runaway.role,
            runaway.uses,
        ):
            further, value = (max, magnitude.high) if runaway.limit > runaway.start else (min, magnitude.low)
            value = math.copysign(magnitude.peak, runaway.limit) if runaway.has_any_sign else value
            self._found = further(self._found[0], value) if self._found else value, quantity

    def _forget(self) -> None:
        self.ledger.followed.values, self._found = [], None
