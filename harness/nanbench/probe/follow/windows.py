"""How long the Python tracer follows a run that may be healthy, and how often."""

from __future__ import annotations

import sys
import time

_CALLS_IN_A_STATEMENT = 5
"""How many calls into libraries cost as much to follow as one statement of the user's."""
_SECONDS_FOR_A_STATEMENT = 1e-3
_ALWAYS_FOLLOWED = 3
_SHARE_OF_TIME = 1 / 500
_MOST_LINES = 256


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
            if time.perf_counter() < self._latest.began + cost / _SHARE_OF_TIME:
                return None
        self._latest = Window(statements=1000, updates=1)
        return self._latest
