"""The few things that are asked of git. None of them changes the user's repository."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

# Set in a git hook, these would lead any git command back to the user's repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def unbound(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in _LOCATING}


def git(folder: Path, *words: str, given: bytes = b"", **variables: str) -> subprocess.CompletedProcess[bytes]:
    environment = unbound(os.environ) | {"LC_ALL": "C", **variables}
    return subprocess.run(["git", *words], cwd=folder, input=given, env=environment, capture_output=True, check=False)


def repository_of(folder: Path) -> Path | None:
    """Returns the top of the work tree that holds the folder, if there is one and git is installed."""
    with contextlib.suppress(FileNotFoundError):
        top = os.fsdecode(git(folder, "rev-parse", "--show-toplevel").stdout).removesuffix("\n")
        if top and folder.is_relative_to(top):
            return Path(top)
    return None


def clone_without_files(repository: Path, to: Path) -> None:
    """Make a repository at the same commit, since scripts log theirs. It borrows the objects, and cannot push."""
    if git(to.parent, "clone", "--shared", "--no-checkout", "--template=", str(repository), str(to)).returncode == 0:
        git(to, "read-tree", "HEAD")
        git(to, "remote", "set-url", "--push", "origin", os.devnull)
