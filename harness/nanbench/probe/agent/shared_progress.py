"""The counts of a command's trial, which all its processes and nanbench share through a file in memory."""

from __future__ import annotations

import fcntl
import mmap
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from nanbench.probe.steps.progress import Progress


class SharedProgress(Progress):
    """A `Progress` for processes that know nothing of one another.

    The ranks of a process group take each step together, so only the first counts here. A process for which
    `is_a_later_rank` holds at its first update goes on with counts of its own.
    """

    def __init__(self, file: Path, is_a_later_rank: Callable[[], bool] = bool) -> None:
        super().__init__()
        self._lock, self._is_a_later_rank = _FileLock(file), is_a_later_rank
        self._counts = memoryview(mmap.mmap(self._lock.file.fileno(), 0)).cast("q")

    @staticmethod
    def create(file: Path, budget: int | None) -> None:
        file.write_bytes(struct.pack("3q", 0, 0, budget or sys.maxsize))

    def finish_update(self, env_steps: int, count: int = 1) -> int:
        if isinstance(self._lock, _FileLock) and self._is_a_later_rank():
            self._counts, self._lock = [0, self.env_steps, self.stop_at], threading.RLock()
        return super().finish_update(env_steps, count)


class _FileLock:
    """Keeps out other threads and processes. The kernel releases it if its holder is killed."""

    def __init__(self, path: Path) -> None:
        self.file, self._threads = path.open("r+b"), threading.RLock()

    def __enter__(self) -> None:
        self._threads.acquire()
        fcntl.lockf(self.file, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self.file, fcntl.LOCK_UN)
        self._threads.release()

    def __del__(self) -> None:
        self.file.close()
