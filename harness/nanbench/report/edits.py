"""The commands that try a diagnosis's candidate edits and apply one."""

from __future__ import annotations

import shlex
from itertools import dropwhile
from pathlib import Path

from nanbench.evidence.edits import Edit
from nanbench.redaction.redactor import what_to_fill_in
from nanbench.results.diagnosis import Diagnosis


def verify_command(diagnosis: Diagnosis, home: Path) -> str:
    """Returns the command that tries fixes on a failed run whose diagnosis is in `home`, or "" for any other run."""
    if diagnosis.verdict != "failed":
        return ""
    permissions = dropwhile(lambda word: not word.startswith(("--allow-", "--uncontained")), diagnosis.options)
    words = ["nanbench", "verify", "--from", str(home), *([] if diagnosis.edits else ["--remedies"]), *permissions]
    has_secrets = what_to_fill_in(shlex.join(diagnosis.command))
    return shlex.join([*words, "--", *diagnosis.command] if has_secrets else words)


def apply_command(edit: Edit, command: list[str], home: Path, folder: Path | None = None) -> str:
    """Returns the command that applies a patch, or that trains with a flag's new value.

    It is for the working folder, unless that is given as `folder`.
    """
    if edit.flag:
        return shlex.join(edit.command_from(command))
    options = [] if "\n " in edit.patch else ["--unidiff-zero"]  # its neighbours were secrets
    return git_apply_command(home / edit.path, folder, *options)


def git_apply_command(patch: Path, folder: Path | None, *options: str) -> str:
    return shlex.join(["git", *(["-C", str(folder)] if folder else []), "apply", *options, str(patch)])
