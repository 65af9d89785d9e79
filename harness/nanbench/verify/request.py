"""A command and its variants as they are typed for `nanbench verify` and `nanbench new`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePath

from nanbench.bench.job import DiagnosedRun
from nanbench.errors import InputError
from nanbench.evidence.edits import Edit
from nanbench.files import escaped
from nanbench.names import canonical
from nanbench.plugin.command import DEVICE, SEED, Command
from nanbench.plugin.scenario import Scenario, Variant, folk_remedies


@dataclass(frozen=True)
class Candidates:
    """What `--from` has taken from a diagnosis, besides the command and the budget."""

    home: Path
    """The diagnosis's folder."""
    edits: Sequence[Edit]
    run: DiagnosedRun
    is_elsewhere: bool
    """Whether `verify` was started outside the command's folder."""


@dataclass(frozen=True)
class TypedCommand:
    words: Sequence[str]
    patches: Sequence[Path] = ()
    tries: Sequence[str] = ()
    """The values of `--try`, each as NAME=ARGUMENTS."""
    remedies: bool = False
    score: str = ""
    budget: int | None = None
    leave_out: Sequence[str] = ()
    candidates: Candidates | None = None

    @property
    def name(self) -> str:
        """The name of the script or module that the command runs."""
        words = " ".join(self.words).split()  # a shell's line is one word
        scripts = (PurePath(word).stem for word in words if word.endswith((".py", ".sh")))
        modules = (word for flag, word in pairwise(words) if flag == "-m")
        return _as_a_name(next(scripts, None) or next(modules, None) or PurePath(self.words[0]).name)

    @property
    def options(self) -> list[str]:
        """The options that set up the baseline, as they are typed."""
        words = ["--from", str(self.candidates.home)] if self.candidates else []
        if self.budget:
            words += ["--budget", str(self.budget)]
        if self.score:
            words += ["--score", self.score]
        for pattern in self.leave_out:
            words += ["--leave-out", pattern]
        return words

    @property
    def edits(self) -> list[Edit]:
        """The diagnosis's candidates, less any whose name the user has given to a variant of their own."""
        taken = {canonical(variant.name) for variant, _ in self._own_variants()}
        return [
            each for each in (self.candidates.edits if self.candidates else ()) if canonical(each.name) not in taken
        ]

    def patch_files(self) -> dict[str, Path]:
        """Returns the patch of each variant that has one, by the variant's name."""
        home = self.candidates.home if self.candidates else Path()
        offered = {each.name: home / each.path for each in self.edits if each.patch}
        return offered | {_as_a_name(file.stem): file for file in self.patches}

    def variants(self) -> list[tuple[Variant, list[str]]]:
        """Returns each variant, with the options that ask for it."""
        found: list[tuple[Variant, list[str]]] = []
        for edit in self.edits:
            changes = {"command": _as_a_line(edit.command_from(self.words))} if edit.flag else {"patch": edit.path.name}
            found.append((Variant(edit.name, "fix", edit.summary.replace("`", ""), changes), []))
        return found + self._own_variants()

    def _own_variants(self) -> list[tuple[Variant, list[str]]]:
        found = []
        for file in self.patches:
            patch = Variant(_as_a_name(file.stem), "fix", escaped(f"Apply {file.name}"), {"patch": file.name})
            found.append((patch, ["--patch", str(file)]))
        for typed in self.tries:
            name, _, arguments = (part.strip() for part in typed.partition("="))
            if name.startswith("-") or not (name and arguments):
                raise InputError(f'--try needs NAME=ARGUMENTS, as in --try low_lr="--lr 1e-4", and not {typed[:80]!r}')
            found.append(
                (Variant(name, "fix", escaped(f"Add {arguments}"), {"arguments": arguments}), ["--try", typed])
            )
        if self.remedies:
            found += [(variant, ["--remedies"]) for variant in folk_remedies()]
        return found

    def scenario(self) -> Scenario:
        try:
            line = _as_a_line(self.words)
            config = Command(line, budget=self.budget, score=self.score, leave_out=tuple(self.leave_out))
            return Scenario(
                title=f"Fixes tried on {self.name}",
                symptom="",
                config=config,
                variants=[variant for variant, _ in self.variants()],
                score_name="score" if self.score else "return",
            )
        except ValueError as error:
            raise InputError(str(error)) from None


def _as_a_line(words: Sequence[str]) -> str:
    return " ".join(word if word in (SEED, DEVICE) else shlex.quote(word) for word in words)


def _as_a_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII).lstrip("_.-")[:60] or "unnamed"
