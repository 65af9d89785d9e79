"""When the next sample is due."""

from __future__ import annotations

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
