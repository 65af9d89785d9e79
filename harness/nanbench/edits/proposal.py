"""What the templates of edits share: the files that they may patch, and the form of their answer."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nanbench.edits.draft import ConfigDraft, Draft
from nanbench.edits.python_draft import PythonDraft
from nanbench.evidence.causes import Setting
from nanbench.evidence.flow import Line

Sort = Literal["rewrite", "setting", "bound", "floor"]
"""
rewrite: the same mathematics, in a form that stays finite. setting: another value for a constant.
bound: a limit on a value that drifts. floor: a limit on the failing operation's own operand.
"""
_LARGEST_FILE = 4 * 2**20


@dataclass
class Proposal:
    """An edit that a template has made, before it is ordered, named and turned into a patch."""

    sort: Sort
    name: str
    summary: str
    draft: Draft | None = None
    flag: Setting | None = None
    value: str = ""


@dataclass(frozen=True)
class Project:
    """The files that may be patched, which are the user's own in the working folder."""

    folder: Path
    command: list[str]

    def read(self, name: str) -> Draft | None:
        path = (self.folder / name).resolve()
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        if is_installed or not path.is_relative_to(self.folder) or not path.is_file():
            return None
        kind = {".py": PythonDraft, ".sh": Draft}.get(path.suffix, ConfigDraft)
        return kind(path.relative_to(self.folder), path.read_bytes()) if path.stat().st_size <= _LARGEST_FILE else None

    def draft_of(self, line: Line) -> Draft | None:
        """Returns a line's file with no changes yet, unless the line is a library's or no longer reads as it ran."""
        draft, excerpt = self.read(line.excerpt.file) if line.is_users else None, line.excerpt
        if draft is None or excerpt.line > len(draft.lines):
            return None
        # Long lines are stored cut short, and of a config's line only the entry is.
        ran, now = excerpt.text.removesuffix("..."), draft.lines[excerpt.line - 1].strip()
        is_whole = isinstance(draft, PythonDraft) and ran == excerpt.text
        return draft if (ran == now if is_whole and now.isascii() else _ascii(ran) in _ascii(now)) else None

    def python_of(self, line: Line) -> PythonDraft | None:
        draft = self.draft_of(line)
        return draft if isinstance(draft, PythonDraft) and draft.statement_at(line.excerpt.line) else None


def _ascii(text: str) -> bytes:
    """Returns the part of a text that reads the same whatever the file's encoding is."""
    return text.encode("ascii", "ignore")
