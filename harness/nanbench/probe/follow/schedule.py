"""When the next sample is due."""

from __future__ import annotations

import sys
import time

# Each pair is for a calm run and for one in which something is drifting.
_SHARE_OF_TIME = 0.003, 0.08
_SHARE_OF_AGE_IN_A_TRIAL = 0.3, 0.08
_FEWEST_BETWEEN, _LEAST_SHARE_OF_AGE = 4, 0.02
_MOST_SHARE_OF_AGE, _WHILE_YOUNG = 0.5, 48
"""The longest gap, so that a short run gets a few samples too. Their number grows only with its logarithm."""
_DRIFT_LASTS = 1.25
"""A run is taken to be drifting until it is this many times as old as when it last was seen to."""
_SAMPLES_BEFORE_THE_LIMIT = 5
_CALLS_IN_A_STATEMENT = 5
"""How many calls into libraries cost as much to follow as one statement of the user's."""
_SECONDS_FOR_A_STATEMENT = 1e-3
_ALWAYS_FOLLOWED = 3
_SHARE_FOR_WARNINGS = 1 / 500
_MOST_LINES = 256


class Schedule:
    """Gives samples a share of the time, or, where the machine's load must not matter, a share of the run's age."""

    def __init__(self, is_timed: bool) -> None:
        self.due, self.is_drifting = 0, False
        self._is_timed, self._drifted_at = is_timed, 0
        self._last = time.perf_counter(), 0

    def after_a_sample(self, updates: int, seconds: float, updates_left: int | None) -> None:
        """`updates_left` is the soonest that anything which has drifted further will reach its limit."""
        self._drifted_at = self._drifted_at if updates_left is None else updates
        self.is_drifting = updates < _DRIFT_LASTS * self._drifted_at
        gap = (
            self._by_time(updates, seconds) if self._is_timed else updates * _SHARE_OF_AGE_IN_A_TRIAL[self.is_drifting]
        )
        if updates_left is not None:
            gap = min(gap, updates_left / _SAMPLES_BEFORE_THE_LIMIT)
        self.due = updates + max(_FEWEST_BETWEEN, int(gap))

    def put_off(self, updates: int) -> None:
        self.due = 2 * updates + _FEWEST_BETWEEN

    def _by_time(self, updates: int, seconds: float) -> float:
        (then, updates_then), now = self._last, time.perf_counter()
        self._last = now, updates
        if not updates_then:  # the time so far went on setting up
            return _WHILE_YOUNG
        for_an_update = max(now - then - seconds, 1e-5) / max(updates - updates_then, 1)
        gap = max(seconds / _SHARE_OF_TIME[self.is_drifting] / for_an_update, updates * _LEAST_SHARE_OF_AGE)
        return min(gap, max(_WHILE_YOUNG, updates * _MOST_SHARE_OF_AGE))


class Window:
    """A stretch of following. It ends after some statements or some updates, or sooner if they are slow to follow."""

    def __init__(self, statements: int, updates: int) -> None:
        self.calls_left, self.updates_left = statements * _CALLS_IN_A_STATEMENT, updates
        self.began = self.last_used = time.perf_counter()
        self._deadline = time.thread_time() + statements * _SECONDS_FOR_A_STATEMENT

    def allows_a_call(self, counts: bool) -> bool:
        """Plumbing does not count, because nanbench's own work on a warning would use the window up."""
        self.calls_left -= counts
        return self.calls_left > 0

    def allows_a_statement(self) -> bool:
        self.calls_left -= _CALLS_IN_A_STATEMENT
        self.last_used = time.perf_counter()
        if time.thread_time() > self._deadline:
            self.close()
        return self.calls_left > 0

    def count_update(self) -> None:
        self.updates_left -= 1
        if self.updates_left <= 0:
            self.close()

    def close(self) -> None:
        self.calls_left = 0


class WarningPace:
    """Chooses the numpy warnings to follow: each line's first few, and later ones as a small share of time allows."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int, bool], int] = {}
        self._latest: Window | None = None

    def count(self, file: str, line: int, is_nan: bool) -> int:
        """Count a warning of NaN, or of infinity, from this line. Returns how many there have been, if it is kept."""
        if (file, line, is_nan) not in self._counts and len(self._counts) >= _MOST_LINES:
            return sys.maxsize
        self._counts[file, line, is_nan] = count = self._counts.get((file, line, is_nan), 0) + 1
        return count

    def window_for(self, count: int) -> Window | None:
        if self._latest and count > _ALWAYS_FOLLOWED:
            cost = max(self._latest.last_used - self._latest.began, 0.01)
            if time.perf_counter() < self._latest.began + cost / _SHARE_FOR_WARNINGS:
                return None
        self._latest = Window(statements=1000, updates=1)
        return self._latest
