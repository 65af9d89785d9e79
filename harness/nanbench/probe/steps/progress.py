"""The counts of a whole run, which its processes can share."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

_UPDATES, _ENV_STEPS, _STOP_AT = range(3)
_LAYOUT = struct.Struct("3q")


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


class Status(NamedTuple):
    pid: int
    updates: int
    write_error: int
    """The errno with which its latest report failed to be written, or 0."""


class StatusWriter:
    def __init__(self, folder: Path, process: str) -> None:
        self._file, self._pid = folder / f"{process}.status", os.getpid()
        self._memory: mmap.mmap | bytearray | None = None
        self.write_error = 0

    def write(self, updates: int) -> None:
        if self._memory is None:
            self._memory = bytearray(_LAYOUT.size)  # without shared memory, the reports have to do
            with contextlib.suppress(OSError), self._file.open("w+b", buffering=0) as file:
                file.write(self._memory)
                self._memory = mmap.mmap(file.fileno(), _LAYOUT.size)
        _LAYOUT.pack_into(self._memory, 0, self._pid, updates, self.write_error)


def read_statuses(folder: Path) -> dict[str, Status]:
    """Returns them by the name of their process."""
    contents = {file.stem: file.read_bytes() for file in folder.glob("*.status")}
    return {name: Status(*_LAYOUT.unpack(data)) for name, data in contents.items() if len(data) == _LAYOUT.size}
