"""The detector that follows, in a variant's trial, the value and the operation by which the baseline failed."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FrameType

from nanbench.evidence.flow import Line, Quantity
from nanbench.evidence.observation import Harm
from nanbench.evidence.operations import ARITHMETIC_USES
from nanbench.evidence.precedent import Followed, KnownStatement, Precedent
from nanbench.probe.follow.magnitudes import Reading
from nanbench.probe.follow.meter import Meter
from nanbench.probe.source.index import file_of
from nanbench.probe.steps.checks import CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_EVENTS_IN_A_SAMPLE, _EVENTS_AT_THE_BIRTH = 500_000, 5_000_000
_FEWEST_BETWEEN_SAMPLES = 2
_SHARE_OF_AGE_FOR_A_VALUE, _SHARE_OF_AGE_FOR_AN_OPERATION = 0.03, 0.5
_MOST_MISSES = 3
"""After this many samples in a row without the statement, it is taken to have been edited away."""
_TOLERANCE = 1e-3


class _Counterpart:
    """Finds the line that is most like a statement of the baseline's, which a patch may have edited."""

    def __init__(self, statement: KnownStatement | None, on_change: Callable[[], None]) -> None:
        self._statement, self._on_change = statement, on_change
        self._likenesses: dict[Line, float] = {}
        self._best = 0.0

    def take(self, line: Line) -> bool:
        """Returns whether no line so far has been more like it."""
        if line not in self._likenesses:
            self._likenesses[line] = self._statement.likeness_of(line) if self._statement else 0.0
            if self._likenesses[line] > self._best:
                self._best = self._likenesses[line]
                self._on_change()
        return self._likenesses[line] == self._best > 0


class PrecedentDetector(Detector):
    """Samples the precedent's two statements all through the run, with a meter that follows only their functions.

    A change that only hides a value does nothing until that is made, so with the baseline's seed it is made in the
    same update. Every run of the operation is therefore measured around that update.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._precedent = precedent = ledger.precedent or Precedent()
        self._statements = [
            each for each in (precedent.runaway and precedent.runaway.statement, precedent.operation) if each
        ]
        self._followed = Followed()
        self._of_the_value = _Counterpart(
            precedent.runaway.statement if precedent.runaway else None, self._forget_the_value
        )
        self._of_the_operation = _Counterpart(precedent.operation, self._forget_the_operation)
        self._meter = Meter(tracer.frames, ledger.traced_update, tracer.paused, self._follows, self._on_reading)
        self._next_update = self._misses = 0
        self._is_sampling = self._is_at_the_birth = self._has_found = False
        self._extreme: float | None = None
        """The runaway value in the sample that is being taken."""
        self._quantities: list[Quantity] = []
        if self.is_needed:
            ledger.observation.followed = self._followed

    @property
    def is_needed(self) -> bool:
        return self.ledger.precedent is not None

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        if not self.ledger.observation.own_updates:
            self._begin_if_due()

    def after_update(self) -> None:
        self._note_the_course()
        if self._meter.is_elsewhere:
            return
        if self._is_sampling and (self._has_found or not self._meter.is_on):
            self._end_sample()
        self._begin_if_due()

    def on_harm(self, harm: Harm) -> None:
        self.stop()

    def at_end(self, is_early: bool | None) -> None:
        self.stop()

    def stop(self) -> None:
        self._meter.end()
        self._statements = []

    def _note_the_course(self) -> None:
        wanted = dict(self._precedent.course)
        for row in self.ledger.observation.recent[-1:]:
            if row.update in wanted and row.gradient_norm is not None:
                self._followed.course.append((row.update, row.gradient_norm))

    def _begin_if_due(self) -> None:
        update, born_at = self.ledger.progress.updates + 1, self._precedent.born_at
        is_at_the_birth = bool(born_at and self._precedent.operation) and abs(update - born_at) <= 1
        is_due = update >= self._next_update and self._misses < _MOST_MISSES and not self._is_sampling
        if self._statements and (is_due or is_at_the_birth):
            self._is_sampling = (
                self._meter.begin("whole", _EVENTS_AT_THE_BIRTH)
                if is_at_the_birth
                else self._meter.begin("thorough", _EVENTS_IN_A_SAMPLE)
            )
        elif self._is_at_the_birth and self._is_sampling:
            self._end_sample()
        self._is_at_the_birth = is_at_the_birth

    def _end_sample(self) -> None:
        self._meter.end()
        update = self.ledger.progress.updates
        if self._extreme is not None:
            self._followed.values.append((update, self._extreme))
            self._followed.is_an_exponential |= any(map(self._meter.flow.is_an_exponential, self._quantities))
        self._misses = 0 if self._has_found or self._followed.values else self._misses + 1
        has_a_value = self._extreme is not None
        share = _SHARE_OF_AGE_FOR_A_VALUE if has_a_value else _SHARE_OF_AGE_FOR_AN_OPERATION
        self._next_update = update + max(_FEWEST_BETWEEN_SAMPLES, int(share * update))
        self._is_sampling, self._has_found, self._extreme = False, False, None

    def _follows(self, frame: FrameType) -> bool:
        files = [each.file for each in self._statements if each.function == frame.f_code.co_name]
        return bool(files) and self.tracer.frames.display(file_of(frame)) in files

    def _on_reading(self, quantity: Quantity, reading: Reading) -> None:
        precedent, followed, magnitude = self._precedent, self._followed, reading.magnitude
        runaway = precedent.runaway
        is_the_value = runaway and (quantity.name, quantity.role) == (runaway.name, runaway.role)
        is_its_line = self._of_the_value.take(quantity.line)
        if (
            runaway
            and is_the_value
            and magnitude
            and is_its_line
            and quantity.uses & ARITHMETIC_USES == set(runaway.uses)
        ):
            further, value = (max, magnitude.high) if runaway.limit > runaway.start else (min, magnitude.low)
            value = math.copysign(magnitude.peak, runaway.limit) if runaway.has_any_sign else value
            self._extreme = value if self._extreme is None else further(self._extreme, value)
            self._has_found, followed.dtype, self._quantities = True, magnitude.dtype, [quantity]
        if self._of_the_operation.take(quantity.line):
            self._has_found |= runaway is None
            followed.operation_lines = quantity.line.excerpt.line, quantity.line.last_line
            if followed.remade_at is None and self._is_the_bad_value(quantity, reading):
                followed.remade_at = self.ledger.traced_update()
        if self._is_at_the_birth and magnitude and quantity.name not in followed.same_inputs:
            pairs = zip(precedent.inputs.get(quantity.name, (math.nan,)), magnitude, strict=False)
            if all(math.isclose(then, now, rel_tol=_TOLERANCE) for then, now in pairs):  # type: ignore[arg-type]
                followed.same_inputs.append(quantity.name)

    def _forget_the_value(self) -> None:
        self._followed.values, self._extreme = [], None

    def _forget_the_operation(self) -> None:
        self._followed.remade_at = None

    def _is_the_bad_value(self, quantity: Quantity, reading: Reading) -> bool:
        if quantity.role == "read" and not self._precedent.has_entered:
            return False
        if self._precedent.is_nan:
            return "nan" in reading.held
        # An infinity that the statement spells out, or only hands on, is a mask.
        inputs = [] if self._precedent.has_entered else self._meter.flow.inputs_at(*quantity.line.place)
        is_given = quantity.line.has_constant or any(each.held for each in inputs if each.role == "read")
        return "inf" in reading.held and not is_given
