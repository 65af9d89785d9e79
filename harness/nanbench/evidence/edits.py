"""A candidate edit, as plain data that is stored with a diagnosis."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from nanbench.evidence.causes import Setting

EDITS = "edits"
"""The folder beside a diagnosis that holds its patches."""


@dataclass
class Edit:
    """A change that may remove a failure's cause, and has not been tried. It is a patch or a flag's new value."""

    name: str
    summary: str
    file: str
    line: int
    """The ranked line that the edit answers. The patch may change others."""
    patch: str = ""
    """A unified diff whose paths go from the working folder."""
    flag: Setting | None = None
    """The flag as it was typed."""
    value: str = ""
    """The flag's new value."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z\d][a-z\d_.-]*", self.name):  # it is read from a file, and names another
            raise ValueError(f"{self.name[:80]!r} cannot name an edit")

    @property
    def path(self) -> PurePath:
        """Where the patch lies in the diagnosis's folder."""
        return PurePath(EDITS, f"{self.name}.diff")

    @property
    def new_flag(self) -> Setting | None:
        return replace(self.flag, value=self.value) if self.flag else None

    def command_from(self, words: Sequence[str]) -> list[str]:
        """Returns a command with the flag's new value in place of the old one."""
        joined = "\0".join(words)
        return (with_value(joined, self.flag, self.value) if self.flag else joined).split("\0")


def with_value(line: str, flag: Setting, value: str) -> str:
    """Returns a shell's line, or words that are joined by NUL, with another value for a flag."""
    typed = rf"""(?<![^\s\0"'])({re.escape(flag.name)}[=\s\0]+["']?){re.escape(flag.value)}(?![^\s\0"';&|)])"""
    return re.sub(typed, lambda found: found[1] + value, line)
