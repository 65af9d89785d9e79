"""The text of each source file as it ran, although the user may edit the file while the run goes on."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

from nanbench.evidence.swallowed import Swallow

_lines: dict[str, list[str]] = {}
on_change: list[Callable[[], None]] = []
"""Called when a file has been run anew with other text, to drop whatever was worked out from the old."""


def lines_of(filename: str) -> list[str]:
    """Returns the file's lines as they were when it was last run, or else when they were first asked for."""
    if filename not in _lines:
        _lines[filename] = linecache.getlines(filename)
    return _lines[filename]


def line_of(filename: str, number: int) -> str:
    """Returns one line without its indentation, or "" if there is no such line."""
    return "".join(lines_of(filename)[max(0, number - 1) : number]).strip()


def remember(filename: str) -> None:
    """Keep the text that the file has now, because it is about to run."""
    linecache.checkcache(filename)
    before, _lines[filename] = _lines.get(filename), linecache.getlines(filename)
    if before not in (None, _lines[filename]):
        for forget in on_change:
            forget()


def remember_what_runs() -> None:
    """From now on, remember each file as it is run or imported, unless it is installed or part of Python."""
    of_python = ("<", sysconfig.get_path("stdlib"))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and getattr(arguments[0], "co_name", "") == "<module>":
            filename = arguments[0].co_filename
            if not (filename.startswith(of_python) or "-packages" in filename):
                with Swallow():  # it would be raised in the script's own import
                    remember(filename)

    sys.addaudithook(audit)


def remember_again() -> None:
    """Read anew every file that is known, since a notebook may have reloaded any of them."""
    for filename in list(_lines):
        remember(filename)
