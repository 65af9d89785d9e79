"""Reading a patch, checking that it fits the working folder, and applying it to a trial's copy."""

from __future__ import annotations

import codecs
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from nanbench.errors import InputError
from nanbench.process.git import git, repository_of
from nanbench.process.stand_ins import copy_for_writing

LARGEST = 2**20
_TWO_NAMES = re.compile(rb"^--- (?!/dev/null)(.+)\n\+\+\+ (?!/dev/null)(.+)\n(?=@@ )", re.MULTILINE)
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Patch:
    name: str
    content: bytes
    strip: int
    """How many leading folders of its paths lie above the working folder."""

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def apply(self, folder: Path) -> None:
        """Apply the patch in a private copy."""
        for path in _paths_in(_git_apply(folder, self.content, f"-p{self.strip}", "--numstat", "-z")):
            copy_for_writing(folder / path, follows_link=True, keeps_content=True)
        if complaint := self.complaint(folder):
            raise InputError(f"the patch {self.name} does not apply: {complaint}")

    def complaint(self, folder: Path, *options: str) -> str:
        """Run `git apply`, and return what it has against the patch, or "" if that is nothing."""
        done = _git_apply(folder, self.content, f"-p{self.strip}", *options)
        if not done.returncode:
            return ""
        lines = [line.partition(": ")[2] or line for line in done.stderr.decode(errors="replace").splitlines()]
        return lines[0] if lines else "git gave no reason"


def read_patch(file: Path, folder: Path) -> Patch:
    """Returns the patch in this file. Raises InputError unless it applies to the folder as that is now."""
    if shutil.which("git") is None:
        raise InputError(f"applying the patch {file} needs git, which is not installed")
    try:
        with file.open("rb") as opened:
            content = opened.read(LARGEST + 1).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise InputError(f"cannot read the patch {file}: {error.strerror}") from None
    if len(content) > LARGEST - len(codecs.BOM_UTF8):
        raise InputError(f"the patch {file} is larger than the limit of {LARGEST // 2**20} MB")
    if not content.strip():
        raise InputError(f"the patch {file} is empty. For changes that are staged, write it with git diff HEAD")
    content = _COLOUR.sub(b"", content) if content.startswith(b"\x1b") else content  # git's color.ui may be always
    # Line ends are ignored in matching, and an editor may have changed them or dropped the last.
    content = content.replace(b"\r\n", b"\n").rstrip(b"\n") + b"\n"
    candidates = [
        Patch(file.name, each, strip)
        for each in _with_one_name_for_each_file(content)
        for strip in _possible_strips(file, each, folder)
    ]
    if fitting := next((patch for patch in candidates if not patch.complaint(folder, "--check")), None):
        return fitting
    if any(not patch.complaint(folder, "--check", "--reverse") for patch in candidates):
        raise InputError(
            f"the patch {file} does not apply, because your files already have its changes. "
            f"The baseline needs the failing code, so undo them first: git apply -R {file}"
        )
    complaint = candidates[0].complaint(folder, "--check")
    hint = ". It can change only files in the working folder" if "No such file" in complaint else ""
    raise InputError(f"the patch {file} does not apply in {folder}: {complaint}{hint}")


def applies_as_it_is(file: Path, folder: Path) -> bool:
    """Whether a plain `git apply` in the folder would apply the patch. `read_patch` takes more than that does."""
    done = git(folder, "apply", "--check", "--numstat", str(file.absolute()))
    return not done.returncode and bool(done.stdout)


def _with_one_name_for_each_file(content: bytes) -> list[bytes]:
    """Returns what a patch may mean. In one from `diff -u train.py fixed.py`, either name may be the file to change."""
    if re.search(rb"^diff --git ", content, re.MULTILINE):
        return [content]
    is_from_a_backup = re.search(rb"^--- \S+(\.orig|\.bak|\.old|~)\s", content, re.MULTILINE)
    sides = (2, 1) if is_from_a_backup else (1, 2)
    return list(dict.fromkeys(_TWO_NAMES.sub(rb"--- \g<%d>\n+++ \g<%d>\n" % (side, side), content) for side in sides))


def _possible_strips(file: Path, content: bytes, folder: Path) -> list[int]:
    """Returns how many leading folders to drop from the patch's paths, the likeliest first.

    They begin with a/ and b/ unless git was told otherwise, and then go from the top of the repository or from here.
    """
    above, strips = folder.relative_to(repository_of(folder) or folder).parts, []
    for prefixes in (1, 0):
        listed = _git_apply(folder, content, f"-p{prefixes}", "--numstat", "-z")
        if paths := _paths_in(listed):
            if all(path.parts[: len(above)] == above for path in paths):
                strips.append(prefixes + len(above))
            strips.append(prefixes)
    if not strips:
        said = listed.stderr.decode(errors="replace").partition("\n")[0].partition(": ")[2].partition(" (")[0]
        raise InputError(f"{file} is not a patch ({said}). Write it as UTF-8 with: git diff --output=FILE")
    return list(dict.fromkeys(strips))


def _paths_in(numstat: CompletedProcess[bytes]) -> list[Path]:
    return [Path(os.fsdecode(entry.split(b"\t")[-1])) for entry in numstat.stdout.split(b"\0") if entry]


def _git_apply(folder: Path, content: bytes, *options: str) -> CompletedProcess[bytes]:
    # In a repository, git would silently pass over the paths that are outside the current folder.
    settings = ["--ignore-whitespace", "--whitespace=nowarn", "--recount"]
    if b"\n " not in content:  # git takes a hunk with no context to be at the end of its file
        settings.append("--unidiff-zero")
    return git(folder, "apply", *settings, *options, given=content, GIT_DIR=os.devnull)
