"""Telling time in a way that other programs' load does not change."""

from __future__ import annotations

import threading
import time
from pathlib import Path


def unloaded_time(thread: int | None = None) -> float:
    """Returns a clock that stands still while a thread waits for a core: this one, or any by its native id."""
    return time.monotonic() - _seconds_kept_waiting(thread)


def without_waiting(seconds: float) -> float:
    """Returns the seconds that this thread has been running for, less those in which it waited for a core."""
    return max(0.0, seconds - _seconds_kept_waiting(None))


def _seconds_kept_waiting(thread: int | None) -> float:
    try:
        return int(Path(f"/proc/{thread or threading.get_native_id()}/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:  # the thread has ended, or the kernel does not count
        return 0.0
