"""Telling which files a run has made, so that a later run can start as it did."""

from __future__ import annotations

import ctypes
import os
import struct
from collections import deque
from collections.abc import Container
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nanbench.process.folder import MOST_FILES, is_code_or_config, is_copied

_FROM_THE_WORKING_FOLDER, _NO_FOLLOWING, _BIRTH_TIME = -100, 0x100, 0x800
# Of `struct statx`: which fields are filled in, and the birth's seconds and nanoseconds.
_STATX = struct.Struct("I76xqI164x")
_LIBC = ctypes.CDLL(None)


def is_made_by_the_run(path: Path, began: float, diagnosis: Path) -> bool:
    """Whether a file or folder is new since the run `began`, by `time.time()`. `diagnosis` is nanbench's own folder."""
    # An editor makes a file anew when it saves one, and a diagnosis's folder may bring its parent along.
    return not (is_code_or_config(path) or diagnosis.is_relative_to(path)) and _was_made_after(path, began)


def made_by_the_run(folder: Path, began: float, diagnosis: Path, checkpoints: Container[str]) -> list[str]:
    """Returns the paths from a folder of what is new in it, as far as a bounded search finds.

    Any of the run's `checkpoints` that it has written over counts as new, since it may be poisoned now.
    """
    made, pending, room = [], deque([folder]), MOST_FILES
    while pending and room > 0:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in islice(entries, room):
                path, room = Path(entry.path), room - 1
                if path == diagnosis or not is_copied(path):
                    continue
                is_written_over = entry.path in checkpoints and entry.stat().st_mtime > began
                if is_written_over or is_made_by_the_run(path, began, diagnosis):
                    made.append(str(path.relative_to(folder)))
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(path)
    return sorted(made)


def _was_made_after(path: Path, clock: float) -> bool:
    """Python's `os.stat` cannot tell this on Linux. It is False if the file system does not record it."""
    answer = ctypes.create_string_buffer(_STATX.size)
    if not hasattr(_LIBC, "statx") or _LIBC.statx(
        _FROM_THE_WORKING_FOLDER, bytes(path), _NO_FOLLOWING, _BIRTH_TIME, answer
    ):
        return False
    known, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return bool(known & _BIRTH_TIME and seconds + nanoseconds / 1e9 > clock)
