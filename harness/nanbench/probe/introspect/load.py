"""Telling time in a way that other programs' load does not change."""

from __future__ import annotations

import time
from pathlib import Path


def seconds_kept_waiting(thread: int) -> float:
    """Returns how long the thread with this native id has been ready to run while every core was busy."""
    try:
        return int(Path(f"/proc/{thread}/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:  # the thread has ended, or the kernel does not count
        return 0.0


def unloaded_time(thread: int) -> float:
    """Returns a clock that stands still while this thread waits for a core. Any process can read it."""
    return time.monotonic() - seconds_kept_waiting(thread)
