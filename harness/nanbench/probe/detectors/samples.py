"""Sampling the numbers that the training loop can reach, within a small share of the run's time."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from nanbench.probe.introspect.frames import Frames, stack_of
from nanbench.probe.introspect.heap import Holders, Variable, reachable_numbers
from nanbench.probe.introspect.variables import release_locals, variables_of
from nanbench.probe.source.statements import file_of

FEWEST_BETWEEN = 16
"""Updates between readings that follow the count's growth. With fewer, they would crowd the start of a run."""


class Pace:
    """Says when to sample: as often as time allows, and whenever the update count has grown by `growth`."""

    def __init__(self, growth: int, share_of_time: float) -> None:
        self._growth, self._share_of_time = growth, share_of_time
        self.next_update, self._next_time = 0, 0.0

    def is_due(self, update: int) -> bool:
        return update >= self.next_update or time.perf_counter() >= self._next_time

    @contextmanager
    def turn(self, update: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        now = time.perf_counter()
        self.next_update = max(update * self._growth, update + FEWEST_BETWEEN)
        self._next_time = now + (now - began) / self._share_of_time


class Sample:
    """One look at the user's running code. Use it as a context, so that it leaves no reference to a value behind."""

    def __init__(self, frames: Frames) -> None:
        running = (f for f in stack_of(sys._getframe(1)) if frames.is_users(file_of(f)))
        self._frames: dict[CodeType, FrameType] = {frame.f_code: frame for frame in running}

    def __enter__(self) -> Sample:
        return self

    def __exit__(self, *_: object) -> None:
        for frame in self._frames.values():
            release_locals(frame)
        self._frames.clear()

    @property
    def files(self) -> set[str]:
        return set(map(file_of, self._frames.values()))

    def search(self) -> Iterator[Variable]:
        return reachable_numbers(self._frames)

    def read(self, variables: Iterable[Variable]) -> list[tuple[Any, Holders]]:
        running = {code: variables_of(frame) for code, frame in self._frames.items()}
        return [variable.read(running) for variable in variables]
