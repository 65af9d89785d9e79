"""The files that a contained run has read, and whether each is still as it was."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import stat
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nanbench.process.private_copy import PrivateCopy

FileStates = dict[str, str]
"""A text that tells how each file was, by its absolute path."""
_MOST_FILES = 100_000
_OF_THE_KERNEL = ("/proc/", "/sys/", "/dev/")
_PRESENT, _ABSENT, _CHANGING = "present", "absent", "changed while it was in use"


class Reads:
    """Collects the paths that one run opens, or tries to. Files that it has made itself are left out."""

    def __init__(self) -> None:
        self._began = time.time_ns()
        self._read: set[str] = set()
        self._made: set[str] = set()
        self._looked_for: set[str] = set()

    def note(self, path: str, flags: int) -> None:
        if not path or path in self._made or self._are_too_many:
            return
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
        elif flags & os.O_PATH:
            self._looked_for.add(path)
        elif not flags & os.O_WRONLY:
            self._read.add(path)

    @property
    def _are_too_many(self) -> bool:
        return len(self._read) + len(self._made) + len(self._looked_for) > _MOST_FILES

    def states(self, copy: PrivateCopy, ours: Sequence[Path]) -> FileStates | None:
        """Returns the state of the user's files that were read, or None if there were too many to follow.

        It needs the copy, whose links lead to them. `ours` are the folders of nanbench's own.
        """
        if self._are_too_many:
            return None
        own = (*_OF_THE_KERNEL, *(f"{folder}/" for each in ours for folder in (each, each.resolve())))

        def originals(paths: set[str]) -> set[str]:
            return {each for path in paths for each in _originals_of(path, copy) if not f"{each}/".startswith(own)}

        states = {path: _PRESENT if os.path.exists(path) else _ABSENT for path in originals(self._looked_for)}  # noqa: PTH110
        return states | {path: _state_of(path, self._began) for path in originals(self._read)}


def has_changed(path: str, state: str) -> bool:
    return not os.path.exists(path) if state == _PRESENT else _state_of(path) != state  # noqa: PTH110  (it never raises)


def _state_of(path: str, unchanged_since: int | None = None) -> str:
    """Returns a text that differs once the file has been written, or the folder has other entries."""
    try:
        status = os.stat(path)  # noqa: PTH116  (there are thousands)
        if stat.S_ISDIR(status.st_mode):
            names = sorted(set(os.listdir(path)) - {"__pycache__"})  # noqa: PTH208
            return f"folder {zlib.crc32(os.fsencode('/'.join(names)))}"
    except OSError:
        return _ABSENT
    if not stat.S_ISREG(status.st_mode) or (unchanged_since and status.st_ctime_ns >= unchanged_since):
        return _CHANGING if unchanged_since else "special"
    return f"{status.st_size} {status.st_ctime_ns}"


def _originals_of(path: str, copy: PrivateCopy) -> Iterator[str]:
    """Yield the file outside the copy that a path stands for, unless the working folder's digest covers it."""
    from nanbench.process.folder import is_digested  # it brings pydantic, which would delay a diagnosed script

    if path.startswith(_OF_THE_KERNEL):
        return
    if "/__pycache__/" in path:  # Python opens this in place of the source, once it has compared their times
        with contextlib.suppress(ValueError):
            path = importlib.util.source_from_cache(path)
    real, typed = Path(os.path.realpath(path)), Path(os.path.normpath(path))
    if real.is_relative_to(copy.path):
        if not is_digested(real):
            yield str(copy.original / real.relative_to(copy.path))
        return
    # The path as it was typed too, since a link on the way may come to lead elsewhere.
    for each in (real, typed):
        yield f"/{each.relative_to(copy.mirror)}" if each.is_relative_to(copy.mirror) else str(each)
