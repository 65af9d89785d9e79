"""When the probe does each piece of its recurring work, and for how long it follows statements."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator

FEWEST_BETWEEN_READINGS = 16
"""The fewest updates between turns that follow the count's growth. With fewer, they would crowd a run's start."""
# Each pair is for a calm run and for one in which something is drifting.
_SHARE_OF_TIME_FOR_SAMPLES = 0.003, 0.08
_SHARE_OF_AGE_IN_A_TRIAL = 0.3, 0.08
_FEWEST_BETWEEN_SAMPLES, _LEAST_SHARE_OF_AGE = 4, 0.02
# The longest gap, so that a short run gets a few samples too. Their number grows only with its logarithm.
_MOST_SHARE_OF_AGE, _WHILE_YOUNG = 0.5, 48
_DRIFT_LASTS = 1.25
"""A run is taken to be drifting until it is this many times as old as when it last was seen to."""
_SAMPLES_BEFORE_THE_LIMIT = 5


class Pace:
    """Says when a piece of work is due: whenever its share of the time allows, or the run's age has grown enough."""

    def __init__(self, share_of_time: float = 0.0, growth: int = 0, least_seconds: float = 0.0) -> None:
        """A turn is counted as at least `least_seconds` long."""
        self._share_of_time, self._growth, self._least_seconds = share_of_time, growth, least_seconds
        self.next_update, self._next_time = 0, math.inf

    def is_due(self, update: int = 0) -> bool:
        return update >= self.next_update or time.perf_counter() >= self._next_time

    def count_a_turn(self, update: int = 0, began: float = 0.0, seconds: float = 0.0) -> None:
        """Count a turn that `began` at that `perf_counter`."""
        self.next_update = max(update * self._growth, update + FEWEST_BETWEEN_READINGS) if self._growth else sys.maxsize
        if self._share_of_time:
            self._next_time = began + max(seconds, self._least_seconds) / self._share_of_time

    @contextlib.contextmanager
    def turn(self, update: int = 0) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.count_a_turn(update, began, time.perf_counter() - began)


class SamplePace(Pace):
    """Gives samples a share of the time, or, where the machine's load must not matter, a share of the run's age.

    The time is turned into a number of updates, so that the updates before the next sample can be routine.
    """

    def __init__(self, is_timed: bool) -> None:
        super().__init__()
        self.is_drifting, self._is_timed, self._drifted_at = False, is_timed, 0
        self._last = time.perf_counter(), 0

    def count_a_sample(self, updates: int, seconds: float, updates_left: int | None) -> None:
        """`updates_left` is the soonest that anything which has drifted further will reach its limit."""
        if updates_left is not None:
            self._drifted_at = updates
        self.is_drifting = updates < _DRIFT_LASTS * self._drifted_at
        gap = (
            self._by_time(updates, seconds) if self._is_timed else updates * _SHARE_OF_AGE_IN_A_TRIAL[self.is_drifting]
        )
        if updates_left is not None:
            gap = min(gap, updates_left / _SAMPLES_BEFORE_THE_LIMIT)
        self.next_update = updates + max(_FEWEST_BETWEEN_SAMPLES, int(gap))

    def put_off(self, updates: int) -> None:
        self.next_update = 2 * updates + _FEWEST_BETWEEN_SAMPLES

    def _by_time(self, updates: int, seconds: float) -> float:
        (then, updates_then), now = self._last, time.perf_counter()
        self._last = now, updates
        if not updates_then:  # the time so far went on setting up
            return _WHILE_YOUNG
        for_an_update = max(now - then - seconds, 1e-5) / max(updates - updates_then, 1)
        gap = max(seconds / _SHARE_OF_TIME_FOR_SAMPLES[self.is_drifting] / for_an_update, updates * _LEAST_SHARE_OF_AGE)
        return min(gap, max(_WHILE_YOUNG, updates * _MOST_SHARE_OF_AGE))


class Schedule:
    """Holds the pace of each piece of recurring work in one process."""

    def __init__(self, is_timed: bool) -> None:
        self.samples = SamplePace(is_timed)
        self.weight_readings = Pace(growth=2)
        """Reading the weights however safe the steps are, so that a replay soon shows if it has diverged."""
        self.variable_searches = Pace(1 / 3000, growth=32)
        """Looking for the numbers that the training loop can reach."""
        self.variable_readings = Pace(1 / 1000, growth=2)
        self.other_weight_readings = Pace(1 / 1000, growth=2)
        self.numpy_warnings = Pace(1 / 500, least_seconds=0.01)
        """Following the value that numpy warns of, once its line has had its first few warnings."""
        self.examinations = Pace(1 / 100, least_seconds=0.6)
        """Saving the state and seeking the origin, once a run has recovered many times."""


class Window:
    """A stretch of following, which is over after some events, some updates or some of the thread's time."""

    def __init__(
        self, events: int = sys.maxsize, updates: int = sys.maxsize, seconds: float = 0.0, cost_of_a_line: int = 1
    ) -> None:
        self.events, self.spent = events, 0
        self.began = self.last_used = time.perf_counter()
        self._updates, self._cost_of_a_line = updates, cost_of_a_line
        self._deadline = time.thread_time() + seconds if seconds else None

    @property
    def left(self) -> int:
        return self.events - self.spent

    @property
    def is_over(self) -> bool:
        return self.spent > self.events

    def count_a_line(self) -> None:
        self.spent += self._cost_of_a_line
        if self._deadline:
            self.last_used = time.perf_counter()
            if time.thread_time() > self._deadline:
                self.close()

    def count_update(self) -> None:
        self._updates -= 1
        if self._updates <= 0:
            self.close()

    def close(self) -> None:
        self.events = -1
