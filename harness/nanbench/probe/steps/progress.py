"""The counts of a whole run, which its processes can share."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

_UPDATES, _ENV_STEPS, _STOP_AT = range(3)


class Progress:
    """Counts a run's updates and environment steps, and holds the update at which it is to stop."""

    def __init__(self, stop_at: int = sys.maxsize) -> None:
        self._counts: Any = [0, 0, stop_at]
        self._lock: Any = threading.RLock()

    @property
    def updates(self) -> int:
        return int(self._counts[_UPDATES])

    @property
    def env_steps(self) -> int:
        return int(self._counts[_ENV_STEPS])

    @property
    def stop_at(self) -> int:
        return int(self._counts[_STOP_AT])

    def finish_update(self, env_steps: int, count: int = 1) -> int:
        """Count an update or several, and the environment steps taken before. Returns the last one's number."""
        with self._lock:
            counts = self._counts
            counts[_UPDATES] += count
            counts[_ENV_STEPS] += env_steps
            return int(counts[_UPDATES])

    def stop_by(self, update: int) -> None:
        with self._lock:
            self._counts[_STOP_AT] = min(self.stop_at, update)

    @contextmanager
    def shared(self, context: BaseContext) -> Iterator[None]:
        """Move the counts to shared memory for a while, so that processes that `context` starts can be given them."""
        self._counts, self._lock = context.RawArray("q", list(self._counts)), context.Lock()
        try:
            yield
        finally:
            self._counts, self._lock = list(self._counts), threading.RLock()
