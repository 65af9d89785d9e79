"""Noticing that a process is about to write, replace or remove a file, which may be a good checkpoint."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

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
_NOT_THE_USERS = re.compile(r"^/(dev|proc|sys)/|/(__pycache__|torchinductor_[^/]*|\.triton|matplotlib)/")


class FileChanges:
    """Calls `before_change` before this process changes a file. What C code does is not seen, but for `torch.save`."""

    def __init__(self, private: Path, out: Path, before_change: Callable[[], None]) -> None:
        self._before_change = before_change
        self._private, self._out = f"{private.resolve()}/", f"{out}/."

    def install(self) -> None:
        def audit(event: str, arguments: tuple[Any, ...]) -> None:  # called very often, so it is a plain function
            if event in _PATHS and (event != "open" or arguments[2] & _WRITING):
                for path, folder in _PATHS[event]:
                    self._note(arguments[path], None if folder is None else arguments[folder])

        sys.addaudithook(audit)

    def watch_torch(self, undo: ExitStack, torch: Any) -> None:
        def save(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            self._note(args[1] if len(args) > 1 else kwargs.get("f"), None)
            original(*args, **kwargs)

        for owner in (torch, torch.jit):
            intercept(undo, owner, "save", save)

    def _note(self, given: object, folder: int | None) -> None:
        if not isinstance(given, (str, bytes, os.PathLike)):
            return
        with suppress(OSError, ValueError):  # the call itself will say what is wrong with the path
            within = f"/proc/self/fd/{folder}" if folder is not None and folder >= 0 else ""
            path = os.path.realpath(Path(within, os.fsdecode(given)))
            is_ours = path.startswith(self._private) or (path.startswith(self._out) and path.endswith(".partial"))
            if not (is_ours or _NOT_THE_USERS.search(path) or Path(path).is_socket()):
                self._before_change()
