"""Noticing which files a process writes, replaces or removes, since a second run would do the same again."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol

from nanbench.probe.introspect.patching import intercept

_WRITING = os.O_WRONLY | os.O_RDWR
# For each audit event, the places of its arguments that are a path and the folder that the path is relative to.
_PATHS: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "os.truncate": [(0, None)],
    "sqlite3.connect": [(0, None)],
    "os.remove": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
}
_FOLDER_EVENTS = frozenset({"os.mkdir", "os.rmdir"})
_NOT_THE_USERS = re.compile(r"^/(dev|proc|sys)/|/(__pycache__|torchinductor_[^/]*|\.triton|matplotlib)/")
_MOST_PATHS = 1000


def _real_path(given: Any, folder: int | None) -> str:
    within = f"/proc/self/fd/{folder}" if folder is not None and folder >= 0 else ""
    return os.path.realpath(Path(within, os.fsdecode(given)))


class ChangeListener(Protocol):
    def before_any_change(self) -> None: ...

    def before_change(self, path: str, is_replacing: bool) -> None:
        """Called before each file's first change, with whether it is there already."""


class FileChanges:
    """Tells its listener before this process changes a file. What C code does is not seen, other than `torch.save`."""

    listener: ChangeListener

    def __init__(self, private: Path, out: Path, is_protected: Callable[[str], bool]) -> None:
        self._is_protected = is_protected
        self._private, self._out = f"{private.resolve()}/", f"{out}/."
        self._seen: set[str] = set()

    def install(self) -> None:
        def audit(event: str, arguments: tuple[Any, ...]) -> None:  # called very often, so it is a plain function
            if event in _PATHS and (event != "open" or arguments[2] & _WRITING):
                for path, folder in _PATHS[event]:
                    self._note(arguments[path], None if folder is None else arguments[folder], event == "open")
            elif event in _FOLDER_EVENTS:
                self._note_folder(arguments[0], arguments[-1], is_new=event == "os.mkdir")

        sys.addaudithook(audit)

    def watch_torch(self, undo: ExitStack, torch: Any) -> None:
        def save(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            self._note(args[1] if len(args) > 1 else kwargs.get("f"), None)
            original(*args, **kwargs)

        for owner in (torch, torch.jit):
            intercept(undo, owner, "save", save)

    def _note_folder(self, given: Any, folder: int | None, is_new: bool) -> None:
        """An empty folder is no reason to forbid a second run, so only a protected one counts."""
        with suppress(OSError, TypeError, ValueError):
            path = _real_path(given, folder)
            if self._is_protected(path) and Path(path).exists() != is_new and not _NOT_THE_USERS.search(f"{path}/"):
                self._note(path, None)

    def _note(self, given: object, folder: int | None, is_opened: bool = False) -> None:
        if not isinstance(given, (str, bytes, os.PathLike)):
            return
        with suppress(OSError, ValueError):  # the call itself will say what is wrong with the path
            path = _real_path(given, folder)
            is_ours = path.startswith(self._private) or (path.startswith(self._out) and path.endswith(".partial"))
            if is_ours or _NOT_THE_USERS.search(path) or Path(path).is_socket():
                return
            if is_opened and Path(path).is_dir():  # as tempfile does, to make a file in it
                return
            self.listener.before_any_change()
            if path not in self._seen and (len(self._seen) < _MOST_PATHS or self._is_protected(path)):
                self._seen.add(path)
                # Past the limit, a change cannot be ruled out.
                self.listener.before_change(path, Path(path).exists() or len(self._seen) == _MOST_PATHS)
