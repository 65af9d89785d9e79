"""Harm that leaves the weights finite: a running variance that overflows divides every later input down to 0, for good.

The state that the training loop can reach is sampled now and then, within a small share of the run's time. A
number that turns to +inf and stays there is a suspect, and so is a variance that turns to NaN. The tracer then
shows whether anything is divided by it.
"""

from __future__ import annotations

import math
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

import numpy as np

from nanbench.probe.data.observation import Harm, Moment
from nanbench.probe.data.origin import DIVISIONS, family_of
from nanbench.probe.detect.checks import CheckQueue
from nanbench.probe.detect.detector import Detector
from nanbench.probe.detect.ledger import Ledger
from nanbench.probe.introspect.frames import Owner, stack_of
from nanbench.probe.introspect.reachable import Variable, reachable_numbers
from nanbench.probe.introspect.values import leaf_is_finite
from nanbench.probe.trace.labels import Label, describe
from nanbench.probe.trace.tracer import Tracer

_SPREAD = re.compile(
    r"(?!.*(max|min|clip|limit|best|log|explained))(\w*_)?(var|variance|std|stddev|sigma|m2|sq)(_\w*)?", re.I
)
_READINGS_THAT_MAKE_IT_LASTING = 3
_UPDATES_TO_SEE_A_RECOVERY = 64
_UPDATES_TO_SEE_A_DIVISION = 64


@dataclass
class _History:
    """A variable, and what has been seen in it."""

    variable: Variable
    in_library: bool = False
    last_finite: int | None = None
    spoiled: Moment | None = None
    spoiled_at: int = 0
    """That moment, counted in this process's own updates."""
    readings: int = 0
    recovers: bool = False
    label: Label | None = None
    traced_at: int | None = None
    is_carried_over: bool = False
    """A later traced reading found the value of the same birth."""

    def is_bad(self, value: Any) -> bool:
        """Whether the value holds +inf, or is a variance or the like that was finite and now holds NaN.

        NaN anywhere else is not counted, because scripts also use it to pad their statistics.
        """
        largest = float(value if isinstance(value, (float, np.floating)) else value.max())
        if math.isnan(largest):
            return self.is_named_a_spread and self.last_finite is not None
        return largest == math.inf

    @cached_property
    def is_named_a_spread(self) -> bool:
        return bool(_SPREAD.fullmatch(self.variable.key))

    @property
    def is_suspect(self) -> bool:
        if self.spoiled is None or self.recovers:
            return False
        if self.is_named_a_spread:
            return self.readings > 1
        return self.last_finite is not None and self.readings >= _READINGS_THAT_MAKE_IT_LASTING

    @property
    def is_confirmed(self) -> bool:
        """Whether something was seen to be divided by it.

        In a library, which is not traced, a name like `var` is enough.
        """
        if self.label and (self.label.birth.is_mask or self._is_made_afresh(self.label)):
            return False
        return (self.in_library and self.is_named_a_spread) or bool(self.label and self.label.birth.used_as_divisor)

    def _is_made_afresh(self, label: Label) -> bool:
        """Whether the value is computed anew at each step, as a UCB score is from counts of 0."""
        is_division = family_of(label.birth.operation.op) in DIVISIONS
        return not self.is_carried_over and (label.value == "nan" or (is_division and not self.is_named_a_spread))


class _Pace:
    """Says when to sample: as often as time allows, and whenever the update count has grown by `growth`."""

    def __init__(self, growth: float, share_of_time: float) -> None:
        self._growth, self._share_of_time = growth, share_of_time
        self._next_update = self._next_time = 0.0

    def is_due(self, update: int) -> bool:
        return update >= self._next_update or time.perf_counter() >= self._next_time

    @contextmanager
    def turn(self, update: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        now = time.perf_counter()
        self._next_update, self._next_time = update * self._growth, now + (now - began) / self._share_of_time


class NormaliserDetector(Detector):
    """Samples reachable numbers and declares a suspect at the end. In a replay it reads them at every traced update."""

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._histories: dict[str, _History] = {}
        self._doubtful: list[_History] = []
        """Those that have just turned bad. They are read at every update, since a sample could miss a recovery."""
        self._searches = _Pace(growth=8.0, share_of_time=1 / 3000)
        self._readings = _Pace(growth=1.3, share_of_time=1 / 1000)

    def after_update(self) -> None:
        update, is_traced = self.ledger.observation.own_updates, self.tracer.is_on
        is_due = is_traced or self._readings.is_due(update)
        if not (is_due or self._doubtful) or self.ledger.is_harmed:
            return
        frames = {frame.f_code: frame for frame in stack_of(sys._getframe()) if self._is_searched(frame)}
        if not is_due:
            self._read(self._doubtful, frames)
            return
        first = self.ledger.replay.harm if self.ledger.replay and is_traced else None
        expected = set(first.tensors if first and first.kind == "normaliser" else ())
        if self._searches.is_due(update) or expected - self._histories.keys():
            with self._searches.turn(update):
                self._search(frames)
        with self._readings.turn(update):
            self._read(list(self._histories.values()), frames)
        if first and expected:
            histories = [history for name, history in self._histories.items() if name in expected and history.spoiled]
            if update > first.own_update + _UPDATES_TO_SEE_A_DIVISION or any(
                history.is_confirmed for history in histories
            ):
                self._declare(histories)

    def at_end(self, is_early: bool | None) -> None:
        if not self.ledger.is_harmed:
            self._read(list(self._histories.values()), {})
            self._declare([history for history in self._histories.values() if history.is_suspect])

    def _declare(self, suspects: list[_History]) -> None:
        confirmed = [history for history in suspects if history.is_confirmed]
        history = min(
            confirmed or suspects, key=lambda history: history.spoiled.order if history.spoiled else (), default=None
        )
        if history and history.spoiled:
            origin = describe(history.label, self.tracer.frames) if history.label and confirmed else None
            names = [each.variable.name for each in confirmed or suspects]
            start = min(each.last_finite or 0 for each in suspects)
            self.ledger.declare(
                Harm("normaliser", history.spoiled, history.spoiled_at, start, names, origin, bool(confirmed))
            )

    def _read(self, histories: list[_History], frames: dict[CodeType, FrameType]) -> None:
        update = self.ledger.observation.own_updates
        local_tables = {code: frame.f_locals for code, frame in frames.items()}
        for history in histories:
            value = history.variable.read(local_tables)
            if value is None:
                continue
            if not history.is_bad(value):
                history.recovers |= history.spoiled is not None
                history.spoiled = None
                if not history.is_named_a_spread or leaf_is_finite(value):
                    history.last_finite = update
                continue
            history.readings += 1
            if history.spoiled is None:
                history.spoiled, history.spoiled_at = self.ledger.moment(self.ledger.progress.updates), update
            if self.tracer.is_on and not history.is_carried_over and history.traced_at != update:
                label = self.tracer.label_of_state(value, history.variable.holders, sys._getframe())
                history.is_carried_over = bool(label and history.label and label.birth is history.label.birth)
                history.label, history.traced_at = history.label or label, update
        recent = update - _UPDATES_TO_SEE_A_RECOVERY
        was_finite = (history for history in histories if history.last_finite is not None and not history.recovers)
        self._doubtful = [history for history in was_finite if history.spoiled and history.spoiled_at > recent]

    def _is_searched(self, frame: FrameType) -> bool:
        return self.tracer.frames.owner(frame.f_code.co_filename) is Owner.USER

    def _search(self, frames: dict[CodeType, FrameType]) -> None:
        found = {}
        for variable in reachable_numbers(frames):
            history = found[variable.name] = self._histories.get(variable.name) or _History(variable)
            history.variable = variable
            holder = self.tracer.frames.owner_of_class(type(variable.holders[-1])) if variable.holders else None
            history.in_library = holder in (Owner.LIBRARY, Owner.TORCH)
        self._histories = {name: history for name, history in self._histories.items() if history.spoiled} | found
