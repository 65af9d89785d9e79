"""The counts of a run or of a process, which other processes can share through a mapped file."""

from __future__ import annotations

import contextlib
import mmap
import os
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_UPDATES, _ENV_STEPS, _STOP_AT, _PID, _WRITE_ERROR = range(5)
_LAYOUT = struct.Struct("5q")


class Progress:
    """Counts updates and environment steps, and holds the update at which to stop.

    Once it is shared, reading it and `set_updates` cost neither a system call nor new room. So it is still right
    after its process has been killed or the disk has filled.
    """

    def __init__(self, stop_at: int = sys.maxsize) -> None:
        self._counts: Any = [0, 0, stop_at, os.getpid(), 0]
        self._file: Path | None = None
        self._descriptor = -1
        self._threads = threading.RLock()

    @classmethod
    def join(cls, file: Path) -> Progress:
        """Returns the counts that another process has shared in this file."""
        progress = cls()
        progress._map(file)
        return progress

    @classmethod
    def read_all(cls, folder: Path, suffix: str) -> dict[str, Progress]:
        """Returns a copy of the counts in each file that has this suffix, by the rest of its name."""
        found = {}
        for file in folder.glob(f"*{suffix}"):
            if len(content := file.read_bytes()) == _LAYOUT.size:
                found[file.stem] = progress = cls()
                progress._counts = list(_LAYOUT.unpack(content))
        return found

    def share(self, file: Path) -> None:
        """Move the counts to a new file, which other processes can `join`."""
        file.write_bytes(_LAYOUT.pack(*self._counts))
        self._map(file)

    def stop_sharing(self) -> None:
        self._counts, self._file = list(self._counts), None
        os.close(self._descriptor)

    @property
    def is_shared(self) -> bool:
        return self._file is not None

    @property
    def updates(self) -> int:
        return int(self._counts[_UPDATES])

    @property
    def env_steps(self) -> int:
        return int(self._counts[_ENV_STEPS])

    @property
    def stop_at(self) -> int:
        return int(self._counts[_STOP_AT])

    @property
    def pid(self) -> int:
        """The process that began the counts."""
        return int(self._counts[_PID])

    @property
    def write_error(self) -> int:
        """The errno with which that process last failed to write its report, or 0."""
        return int(self._counts[_WRITE_ERROR])

    def set_write_error(self, number: int) -> None:
        self._counts[_WRITE_ERROR] = number

    def set_updates(self, updates: int) -> None:
        """Set the count where only this process writes to it."""
        self._counts[_UPDATES] = updates

    def finish_update(self, env_steps: int, count: int = 1) -> int:
        """Count an update or several, and the environment steps taken before. Returns the last one's number."""
        with self._locked() if self._file else self._threads:
            counts = self._counts
            counts[_UPDATES] += count
            counts[_ENV_STEPS] += env_steps
            return int(counts[_UPDATES])

    def stop_by(self, update: int) -> None:
        with self._locked() if self._file else self._threads:
            self._counts[_STOP_AT] = min(self.stop_at, update)

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress.join, (self._file,)

    def _map(self, file: Path) -> None:
        self._descriptor = os.open(file, os.O_RDWR)
        self._counts, self._file = memoryview(mmap.mmap(self._descriptor, _LAYOUT.size)).cast("q"), file

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep out other threads and processes. The kernel lets go of the lock if its holder is killed."""
        with self._threads:
            os.lockf(self._descriptor, os.F_LOCK, 0)
            try:
                yield
            finally:
                os.lockf(self._descriptor, os.F_ULOCK, 0)
