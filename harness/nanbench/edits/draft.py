"""`Draft`, a user's file with changes to ranges of its text, and the patch that makes them."""

from __future__ import annotations

import codecs
import difflib
import re
from collections.abc import Callable
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

_CONTEXT = 3
_BOM = codecs.BOM_UTF8.decode()
_NOT_UTF_8 = re.compile("[\ud800-\udfff]")


class Replacement(NamedTuple):
    start: int
    end: int
    text: str


class Draft:
    """One file's text, and the changes that one edit makes to it. Every other byte stays as it is."""

    def __init__(self, path: PurePath, content: bytes) -> None:
        """`path` goes from the working folder."""
        self.path, self._whole = path, content.decode(errors="surrogateescape")
        self.text = self._whole.removeprefix(_BOM)
        self.lines = _lines_of(self.text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        self._replacements: set[Replacement] = set()

    def position(self, line: int, column: int = 0) -> int:
        return self._starts[line - 1] + column

    def replace_range(self, start: int, end: int, text: str) -> None:
        self._replacements.add(Replacement(start, end, text))

    def insert_line(self, before: int, text: str) -> None:
        """Add a line that ends as its neighbour does."""
        ended = [line for line in self.lines[:before] if line.endswith("\n")]
        ending = "\r\n" if ended and ended[-1].endswith("\r\n") else "\n"
        at, lacks_an_ending = self.position(before), before > len(self.lines) and not self.text.endswith("\n")
        self.replace_range(at, at, ending + text if lacks_an_ending else text + ending)

    @property
    def edited(self) -> str:
        pieces, done = [], 0
        for each in sorted(self._replacements):
            if each.start >= done:  # or it lies within one that has been made
                pieces += [self.text[done : each.start], each.text]
                done = each.end
        return "".join([*pieces, self.text[done:]])

    def patch(self, redact: Callable[[str], str]) -> str:
        """Returns a patch for `git apply`, or "" if nothing has changed or it would have to quote a secret."""
        old, new = _lines_of(self._whole), _lines_of(self._whole.removesuffix(self.text) + self.edited)
        redacted = _lines_of(redact(self._whole))
        private = {line for line, shown in zip(old, redacted, strict=False) if line != shown or _NOT_UTF_8.search(line)}
        name = self.path.as_posix()
        # Anything in a config may be a secret, and git needs one line of context.
        for context in range(_CONTEXT if self.path.suffix == ".py" else 1, -1, -1):
            lines = list(difflib.unified_diff(old, new, n=context))[2:]
            if not any(line[1:] in private for line in lines):
                body = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
                # With no `diff --git` line, git reads the paths from the current folder, even inside a repository.
                end = "\t" if " " in name else ""
                return "".join([f"--- a/{name}{end}\n+++ b/{name}{end}\n", *body]) if lines else ""
        return ""


def _lines_of(text: str) -> list[str]:
    """Returns the lines as git counts them. `str.splitlines` would also split at a form feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
