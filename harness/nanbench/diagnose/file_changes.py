"""Telling whether a run has changed any file, which decides if it may be started again without asking."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nanbench.files import printed_to

MOST_FILES = 50_000
_SKIPPED = frozenset({".git", "__pycache__", "node_modules"})
Listing = dict[str, tuple[int, int]]


class FolderWatch:
    """Lists the working folder and the paths in the command, before and after a run.

    That shows what a shell or C code has changed there, which the script's Python processes cannot report.
    """

    def __init__(self, command: Sequence[str], out: Path) -> None:
        named = {Path(word.rpartition("=")[2]).absolute() for word in command[1:] if 0 < len(word) < 256}
        self._roots = [Path.cwd(), *(path for path in named if not path.is_relative_to(Path.cwd()))]
        self._out = os.path.realpath(out)
        self._before = self._list()

    def changed(self, reported: Mapping[str, bool]) -> list[str] | None:
        """Returns the files that differ now, or None if there are too many to tell.

        `reported` has those that the script's Pythons changed anywhere, each with whether it was there before.
        """
        # One that the run made and removed again was temporary.
        changed = {path for path, was_there in reported.items() if was_there or os.path.lexists(path)}
        before, after = self._before, self._list()
        if before is None or after is None:
            return sorted(changed) or None
        return sorted(changed | {path for path, _ in before.items() ^ after.items()})

    def _list(self) -> Listing | None:
        listing: Listing = {}
        our_output = printed_to()
        for path in self._files():
            with contextlib.suppress(OSError):
                if (status := os.lstat(path))[1:3] not in our_output:
                    listing[path] = status.st_ctime_ns, status.st_size
            if len(listing) > MOST_FILES:
                return None
        return listing

    def _files(self) -> Iterator[str]:
        for root in map(os.path.realpath, self._roots):
            if os.path.isfile(root):  # noqa: PTH113  (it is false for a word that cannot be a path)
                yield root
            for folder, inner, names in os.walk(root):
                is_skipped = folder == self._out != root or "pyvenv.cfg" in names or "conda-meta" in inner
                inner[:] = [] if is_skipped else [name for name in inner if name not in _SKIPPED]
                if not is_skipped:
                    yield from (f"{folder}/{name}" for name in names if not self._is_ours(folder, name))

    def _is_ours(self, folder: str, name: str) -> bool:
        return folder == self._out and name.endswith(".partial")
