"""The detector that watches, in a variant's trial, the operation that made the baseline's bad value."""

from __future__ import annotations

import math
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from nanbench.evidence.flow import Flow, Quantity
from nanbench.evidence.observation import Harm
from nanbench.evidence.precedent import Precedent
from nanbench.probe.follow.counterpart import Counterpart
from nanbench.probe.follow.magnitudes import Reading
from nanbench.probe.follow.meter import Meter
from nanbench.probe.introspect.frames import Owner, stack_of
from nanbench.probe.introspect.values import is_plain_float_tensor, is_tensor, leaf_is_finite, may_read, worst
from nanbench.probe.source.index import file_of
from nanbench.probe.steps.checks import CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.trace.tracer import Tracer

if TYPE_CHECKING:
    from nanbench.probe.steps.optimizers import WatchedOptimizer

_EVENTS_AT_THE_START, _EVENTS_IN_A_SAMPLE, _EVENTS_AT_THE_BIRTH = 2_000_000, 100_000, 2_000_000
_GROWTH_BETWEEN_SAMPLES = 1.5
_TOLERANCE = 1e-3


class OperationDetector(Detector):
    """Measures every run of the operation's statement for as long as that is cheap, and then samples it.

    A change that only hides a value does nothing until that is made, so with the baseline's seed it is made in the
    same update. Around that update all of the user's code is measured, since a patch may have moved the operation.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._precedent = ledger.precedent or Precedent()
        self._statement = statement = Counterpart(self._precedent.operation, tracer.frames, self._forget)
        shared = tracer.frames, ledger.traced_update, tracer.paused
        self._meter = Meter(*shared, statement.is_its_function, self._on_reading, statement.take)
        self._at_the_birth = Meter(*shared, self._may_be_its_function, self._on_reading_at_the_birth)
        self._next_update, self._is_over = 0.0, False

    @property
    def is_needed(self) -> bool:
        return self.ledger.precedent is not None

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        self._follow()

    def after_update(self) -> None:
        for row in self.ledger.observation.recent[-1:]:
            if row.gradient_norm is not None and any(row.update == update for update, _ in self._precedent.course):
                self.ledger.followed.course.append((row.update, row.gradient_norm))
        self._follow()

    def on_hiding(self, operation: str, values: Any) -> None:
        """A value that is hidden within its own statement is never in a variable."""
        is_readable = (not is_tensor(values) or is_plain_float_tensor(values)) and may_read(values)
        if operation == "nan_to_num" and is_readable and self._is_running_it(sys._getframe()):
            with self.tracer.paused():
                if not leaf_is_finite(values) and (worst(values) == "nan") == (self._precedent.value == "nan"):
                    self._note_remade()

    def on_numpy_warning(self, message: str, frame: FrameType) -> None:
        if message.endswith(f" {self._precedent.op}") and self._is_running_it(frame):
            self._note_remade()

    def on_harm(self, harm: Harm) -> None:
        self.stop()

    def at_end(self, is_early: bool | None) -> None:
        self.stop()

    def stop(self) -> None:
        self._meter.end()
        self._at_the_birth.end()
        self._is_over = True

    def _follow(self) -> None:
        update, born_at = self.ledger.progress.updates + 1, self._precedent.born_at
        if (
            self._is_over
            or not self._precedent.operation
            or self._meter.is_elsewhere
            or self._at_the_birth.is_elsewhere
        ):
            return
        if self.ledger.followed.remade_at:
            self.stop()
            return
        if born_at and abs(update - born_at) <= 1:
            self._at_the_birth.begin("whole", _EVENTS_AT_THE_BIRTH)
        else:
            self._at_the_birth.end()
        if not self._meter.is_on and update >= self._next_update:
            self._meter.begin("whole", _EVENTS_IN_A_SAMPLE if self._next_update else _EVENTS_AT_THE_START)
        if self._meter.is_on:
            self._next_update = _GROWTH_BETWEEN_SAMPLES * update

    def _is_running_it(self, innermost: FrameType) -> bool:
        """Whether the operation's statement is running."""
        owner = self.tracer.frames.owner
        stack = (each for each in stack_of(innermost) if owner(file_of(each)) is not Owner.PLUMBING)
        return not self._is_over and self._statement.is_running_in(stack)

    def _may_be_its_function(self, frame: FrameType) -> bool:
        return self._statement.is_its_function(frame) or self.tracer.frames.is_users(file_of(frame))

    def _on_reading(self, quantity: Quantity, reading: Reading) -> None:
        if self._precedent.value in reading.held and self._is_made_by_its_statement(quantity):
            self._note_remade()

    def _is_made_by_its_statement(self, quantity: Quantity) -> bool:
        if self._precedent.has_entered:
            return True
        # An infinity that the statement spells out, or only hands on, is a mask.
        return quantity.role != "read" and (self._precedent.value == "nan" or self._meter.flow.is_made_anew(quantity))

    def _on_reading_at_the_birth(self, quantity: Quantity, reading: Reading) -> None:
        precedent, followed, flow = self._precedent, self.ledger.followed, self._at_the_birth.flow
        if self._is_remade_elsewhere(flow, quantity, reading):
            self._note_remade()
        then, now = precedent.inputs.get(quantity.name), reading.magnitude
        if then and now and quantity.name not in followed.same_inputs:
            pairs = zip(then, (now.low, now.high), strict=True)
            if all(math.isclose(one, other, rel_tol=_TOLERANCE) for one, other in pairs):
                followed.same_inputs.append(quantity.name)

    def _is_remade_elsewhere(self, flow: Flow, quantity: Quantity, reading: Reading) -> bool:
        precedent = self._precedent
        is_new = not precedent.has_entered and quantity.line.code not in precedent.other_makers
        return is_new and precedent.value in reading.held and flow.is_made_anew(quantity)

    def _note_remade(self) -> None:
        if self.ledger.followed.remade_at is None:
            self.ledger.followed.remade_at = self.ledger.traced_update()
            self.ledger.tell_news()

    def _forget(self) -> None:
        self.ledger.followed.remade_at = None
