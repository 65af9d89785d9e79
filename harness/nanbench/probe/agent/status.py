"""A few numbers that each training process keeps up to date in shared memory.

Reports are written only now and then, and need room on a disk. A status costs neither a system call nor new room,
so it is still right after the process has been killed or the disk has filled.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import struct
from pathlib import Path
from typing import NamedTuple

_LAYOUT = struct.Struct("3q")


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
