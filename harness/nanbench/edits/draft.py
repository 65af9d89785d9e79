"""`Draft`, a user's file with changes to ranges of its text, and the patch that makes them."""

from __future__ import annotations

import codecs
import difflib
import re
from collections.abc import Callable
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

from nanbench.probe.follow.definitions import is_only_of_settings

_BOM = codecs.BOM_UTF8.decode()
_NOT_UTF_8 = re.compile("[\ud800-\udfff]")


class Replacement(NamedTuple):
    start: int
    end: int
    text: str


class Draft:
    """One file's text, and the changes that one edit makes to it. Every other byte stays as it is."""

    context = 3
    """The most lines that a patch quotes on each side of a change."""

    def __init__(self, path: PurePath, content: bytes) -> None:
        """`path` goes from the working folder."""
        self.path, self._whole = path, content.decode(errors="surrogateescape")
        self.text = self._whole.removeprefix(_BOM)
        self.lines = _lines_of(self.text)
        self._starts = [0, *accumulate(map(len, self.lines))]
        self._replacements: list[Replacement] = []

    def position(self, line: int, column: int = 0) -> int:
        return self._starts[line - 1] + column

    def replace_range(self, start: int, end: int, text: str) -> None:
        if (replacement := Replacement(start, end, text)) not in self._replacements:
            self._replacements.append(replacement)

    def insert_line(self, before: int, text: str) -> None:
        """Add a line that ends as its neighbour does."""
        ended = [line for line in self.lines[:before] if line.endswith("\n")]
        ending = "\r\n" if ended and ended[-1].endswith("\r\n") else "\n"
        at, lacks_an_ending = self.position(before), before > len(self.lines) and not self.text.endswith("\n")
        self.replace_range(at, at, ending + text if lacks_an_ending else text + ending)

    @property
    def edited(self) -> str:
        pieces, done = [], 0
        for each in sorted(self._replacements, key=lambda each: (each.start, each.end > each.start, -each.end)):
            if each.start >= done:  # or it lies within one that has been made
                pieces += [self.text[done : each.start], each.text]
                done = each.end
        return "".join([*pieces, self.text[done:]])

    def patch(self, redact: Callable[[str], str]) -> str:
        """Returns a patch for `git apply`, or "" if nothing has changed or it would have to quote a secret."""
        old, new = _lines_of(self._whole), _lines_of(self._whole.removesuffix(self.text) + self.edited)
        pairs = zip(old, _lines_of(redact(self._whole)), strict=False)
        private = {line for line, shown in pairs if line != shown or not self.may_quote(line)}
        hunks = [each.without(private) for each in _hunks(old, new, self.context)]
        if any(each.lines[-1][0] != " " and each.old_end < len(old) for each in hunks):
            # git would take such a hunk to be at the file's end, unless it is told that there is no context.
            hunks = _hunks(old, new, 0)
        if not hunks or any(line[1:] in private for each in hunks for line in each.lines):
            return ""
        # With no `diff --git` line, git reads the paths from the current folder, even inside a repository.
        name = self.path.as_posix() + ("\t" if " " in str(self.path) else "")
        return "".join([f"--- a/{name}\n+++ b/{name}\n", *map(str, hunks)])

    def may_quote(self, line: str) -> bool:
        return not _NOT_UTF_8.search(line)


class ConfigDraft(Draft):
    context = 1

    def may_quote(self, line: str) -> bool:
        """Whether a line has only keys and short numbers. Any other value may be a secret that has no telling name."""
        return super().may_quote(line) and is_only_of_settings(line.removeprefix(_BOM))


class _Hunk(NamedTuple):
    old_start: int
    new_start: int
    lines: list[str]
    """Each line after its sign."""

    @property
    def old_end(self) -> int:
        return self.old_start + sum(line[0] != "+" for line in self.lines)

    def without(self, private: set[str]) -> _Hunk:
        """Returns the hunk with its context ended, on both sides, at the nearest private line."""
        changed = [at for at, line in enumerate(self.lines) if line[0] != " "]
        hidden = [at for at, line in enumerate(self.lines) if line[1:] in private]
        start = max((at + 1 for at in hidden if at < changed[0]), default=0)
        end = min((at for at in hidden if at > changed[-1]), default=len(self.lines))
        return _Hunk(self.old_start + start, self.new_start + start, self.lines[start:end])

    def __str__(self) -> str:
        old, new = (sum(line[0] != other for line in self.lines) for other in "+-")
        header = f"@@ -{self.old_start + bool(old)},{old} +{self.new_start + bool(new)},{new} @@\n"
        ended = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in self.lines)
        return "".join([header, *ended])


def _hunks(old: list[str], new: list[str], context: int) -> list[_Hunk]:
    hunks = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(context):
        lines = []
        for tag, old_start, old_end, new_start, new_end in group:
            lines += [f"{' ' if tag == 'equal' else '-'}{line}" for line in old[old_start:old_end]]
            lines += [f"+{line}" for line in new[new_start:new_end] if tag != "equal"]
        hunks.append(_Hunk(group[0][1], group[0][3], lines))
    return hunks


def _lines_of(text: str) -> list[str]:
    """Returns the lines as git counts them. `str.splitlines` would also split at a form feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
