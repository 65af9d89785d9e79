"""Harm with no NaN: a running variance that overflows divides every later input down to 0, for good.

The state that the training loop can reach is sampled now and then, within a small share of the run's time. A
number that turns to +inf and stays there is a suspect. The tracer then shows whether anything is divided by it.
"""

from __future__ import annotations

import math
import re
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nanbench.probe.frames import Owner, stack_of
from nanbench.probe.monitor import Monitor
from nanbench.probe.observation import Harm, Moment
from nanbench.probe.trace.labels import Label, describe
from nanbench.probe.trace.statements import attributes
from nanbench.probe.values import is_plain_float_tensor, is_tensor

_SPREAD = re.compile(r"(?!.*(max|min|clip|limit|best|log))(.*_)?(var|variance|std|stddev|sigma|m2|sq)(_.*)?", re.I)
_SHARE_OF_TIME = 1 / 300
_MOST_OBJECTS = 2000
_MOST_ITEMS = 32
_LARGEST_ARRAY = 65_536
_READINGS_THAT_MAKE_IT_LASTING = 3
_UPDATES_TO_SEE_A_DIVISION = 64
_NOT_STATE = (ModuleType, FunctionType, MethodType, type, str, bytes, int, type(None), np.ndarray, np.generic)


@dataclass
class _Slot:
    """A place that holds a number: an entry of a dict, or a local variable of a running function."""

    name: str
    table: dict[Any, Any] | CodeType
    key: str
    holders: tuple[object, ...]
    in_library: bool
    last_finite: int | None = None
    infinite: Moment | None = None
    readings: int = 0
    recovers: bool = False
    label: Label | None = None

    @property
    def is_named_a_spread(self) -> bool:
        return bool(_SPREAD.fullmatch(self.key))

    @property
    def is_suspect(self) -> bool:
        if self.infinite is None or self.recovers:
            return False
        if self.is_named_a_spread:
            return self.readings > 1
        return self.last_finite is not None and self.readings >= _READINGS_THAT_MAKE_IT_LASTING

    @property
    def is_confirmed(self) -> bool:
        """Library code is not traced line by line, so there its name has to do."""
        if self.label and self.label.birth.is_mask:
            return False
        return (self.in_library and self.is_named_a_spread) or bool(self.label and self.label.birth.used_as_divisor)


class NormaliserWatch:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._slots: dict[str, _Slot] = {}
        self._next_search = self._next_reading = 0.0

    def look(self) -> None:
        monitor, now = self._monitor, time.perf_counter()
        if monitor.is_harmed or (now < self._next_reading and not monitor.tracer):
            return
        with monitor.untraced():
            frames = {frame.f_code: frame for frame in stack_of(sys._getframe()) if self._is_searched(frame)}
            expected = monitor.replay.normalisers if monitor.replay and monitor.tracer else {}
            if now >= self._next_search or expected.keys() - self._slots.keys():
                self._search(frames)
                self._next_search, now = _next_turn(now), time.perf_counter()
            self._read(frames)
            self._next_reading = _next_turn(now)
        if expected:
            overdue = monitor.seen.own_updates > max(expected.values()) + _UPDATES_TO_SEE_A_DIVISION
            slots = [slot for name, slot in self._slots.items() if name in expected and slot.infinite]
            if overdue or any(slot.is_confirmed for slot in slots):
                self._declare(slots)

    def close(self) -> None:
        if not self._monitor.is_harmed:
            with self._monitor.untraced():
                self._read({})
            self._declare([slot for slot in self._slots.values() if slot.is_suspect])

    def _declare(self, suspects: list[_Slot]) -> None:
        confirmed = [slot for slot in suspects if slot.is_confirmed]
        slot = min(confirmed or suspects, key=lambda slot: slot.infinite.order if slot.infinite else (), default=None)
        if slot and slot.infinite:
            origin = describe(slot.label, self._monitor.frames) if slot.label and confirmed else None
            names = [each.name for each in confirmed or suspects]
            start = min(each.last_finite or 0 for each in suspects)
            harm = Harm("normaliser", slot.infinite, slot.infinite.update, start, names, origin, bool(confirmed))
            self._monitor.declare(harm)

    def _read(self, frames: dict[CodeType, FrameType]) -> None:
        monitor = self._monitor
        update = monitor.seen.own_updates
        local_tables = {code: frame.f_locals for code, frame in frames.items()}
        for slot in self._slots.values():
            value = (slot.table if isinstance(slot.table, dict) else local_tables.get(slot.table, {})).get(slot.key)
            if not _is_number(value):
                continue
            if not _overflowed(value):
                slot.recovers |= slot.infinite is not None
                slot.last_finite, slot.infinite = update, None
                continue
            slot.readings += 1
            slot.infinite = slot.infinite or Moment(update, 0, time.time() - monitor.started, time.time())
            if monitor.tracer and slot.label is None:
                slot.label = monitor.tracer.blame_state(value, slot.holders, sys._getframe())

    def _is_searched(self, frame: FrameType) -> bool:
        return self._monitor.frames.owner(frame.f_code.co_filename) is Owner.USER

    def _search(self, frames: dict[CodeType, FrameType]) -> None:
        found = {}
        for slot in self._reachable(frames):
            known = self._slots.get(slot.name)
            if known:
                known.table, known.holders = slot.table, slot.holders
            found[slot.name] = known or slot
        self._slots = {name: slot for name, slot in self._slots.items() if slot.infinite} | found

    def _reachable(self, frames: dict[CodeType, FrameType]) -> Iterator[_Slot]:
        pending: deque[tuple[str, Any, Any, tuple[object, ...]]] = deque()
        for code, frame in reversed(frames.items()):
            pending.append(("", frame.f_globals, frame.f_globals, ()))
            if code.co_name != "<module>":
                pending.append(("", code, frame.f_locals, ()))
        visited: set[int] = set()
        while pending and len(visited) < _MOST_OBJECTS:
            prefix, table, entries, holders = pending.popleft()
            if id(table) in visited:
                continue
            visited.add(id(table))
            for key, value in list(entries.items()):
                if not isinstance(key, (str, int)):
                    continue
                name = prefix if key in ("_modules", "_buffers") else f"{prefix}{key}."
                if _is_number(value):
                    if type(key) is str:
                        yield _Slot(name[:-1], table, key, holders, bool(holders) and self._is_library(holders[-1]))
                elif not str(key).startswith("__"):
                    pending.extend(_parts(name, value, holders))

    def _is_library(self, holder: object) -> bool:
        return self._monitor.frames.owner_of_class(type(holder)) in (Owner.LIBRARY, Owner.TORCH)


def _parts(name: str, value: Any, holders: tuple[object, ...]) -> Iterator[tuple[str, Any, Any, tuple[object, ...]]]:
    kind = type(value)
    if issubclass(kind, dict):
        if 0 < dict.__len__(value) <= 8 * _MOST_ITEMS and kind.get is dict.get:
            yield name, value, value, holders
    elif kind in (list, tuple):
        for index, item in enumerate(islice(value, _MOST_ITEMS) if len(value) <= _MOST_ITEMS else ()):
            if type(item) not in (list, tuple):
                yield from _parts(f"{name[:-1]}[{index}].", item, holders)
    elif not issubclass(kind, _NOT_STATE) and not is_tensor(value):
        own = attributes(value)
        if own and "param_groups" not in own:  # an optimizer's state has a detector of its own
            yield name, own, own, (*holders, value)


def _is_number(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, (float, np.floating)):
        return True
    if kind is np.ndarray:
        return bool(value.dtype.kind == "f" and 0 < value.size <= _LARGEST_ARRAY)
    return (
        is_tensor(value)
        and not value.requires_grad
        and is_plain_float_tensor(value)
        and 0 < value.numel() <= _LARGEST_ARRAY
    )


def _overflowed(value: Any) -> bool:
    return bool((value if isinstance(value, (float, np.floating)) else value.max()) == math.inf)


def _next_turn(began: float) -> float:
    now = time.perf_counter()
    return now + (now - began) / _SHARE_OF_TIME
