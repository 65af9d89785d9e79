"""Telling when a file was made, which Python's `os.stat` cannot on Linux."""

from __future__ import annotations

import ctypes
import struct
from pathlib import Path

_FROM_THE_WORKING_FOLDER, _NO_FOLLOWING, _BIRTH_TIME = -100, 0x100, 0x800
# Of `struct statx`: which fields are filled in, and the birth's seconds and nanoseconds.
_STATX = struct.Struct("I76xqI164x")
_LIBC = ctypes.CDLL(None)


def was_made_after(path: Path, clock: float) -> bool:
    """Whether the file was made after this `time.time()`. It is False if the file system does not record that."""
    answer = ctypes.create_string_buffer(_STATX.size)
    if not hasattr(_LIBC, "statx") or _LIBC.statx(
        _FROM_THE_WORKING_FOLDER, bytes(path), _NO_FOLLOWING, _BIRTH_TIME, answer
    ):
        return False
    known, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return bool(known & _BIRTH_TIME and seconds + nanoseconds / 1e9 > clock)
