"""A run's own copy of the working folder, and leading the command's paths into it."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nanbench.errors import InputError
from nanbench.process.git import clone_without_files, repository_of, unbound
from nanbench.process.stand_ins import make_stand_in

if TYPE_CHECKING:  # it brings pydantic, which would delay the start of a diagnosed script
    from nanbench.process.folder import WorkingFolder


@dataclass(frozen=True)
class PrivateCopy:
    original: Path
    mirror: Path
    """The folder that stands for the root of the file system. The copy has the same place in it as the original."""

    @classmethod
    def make(cls, folder: WorkingFolder, mirror: Path) -> PrivateCopy:
        """Copy the folder, into a clone of any repository that holds it. Raises InputError if that fails."""
        copy = cls(folder.root, mirror.resolve())
        with _copying(folder.root):
            if repository := repository_of(folder.root):
                copy.place_of(repository).parent.mkdir(parents=True, exist_ok=True)
                clone_without_files(repository, copy.place_of(repository))
            for inner in (Path(), *folder.folders):
                (copy.path / inner).mkdir(parents=True, exist_ok=True)
            for file in folder.files:
                with contextlib.suppress(FileNotFoundError):  # a program that is running there has removed it
                    shutil.copy2(folder.root / file, copy.path / file)
            for path in folder.in_place:
                make_stand_in(copy.path / path, folder.root / path)
            for link, target in folder.links.items():
                (copy.path / link).symlink_to(target)
        return copy

    @property
    def path(self) -> Path:
        return self.place_of(self.original)

    def place_of(self, original: Path) -> Path:
        return self.mirror / original.relative_to("/")

    def duplicate(self, mirror: Path) -> PrivateCopy:
        with _copying(self.original):
            shutil.copytree(self.mirror, mirror, symlinks=True)
        return PrivateCopy(self.original, mirror.resolve())

    def redirect(
        self, words: Sequence[str], variables: Mapping[str, str], changes: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Returns a command and its environment, with each absolute path into the folder made one into the copy.

        The environment then gets these `changes`.
        """
        root = self.original
        names = {str(root), *(name for name in [variables.get("PWD", "")] if name and Path(name).resolve() == root)}
        into_the_folder = re.compile(rf"(?<![\w./-])({'|'.join(map(re.escape, names))})(?=$|[\s/:,;'\"])")

        def moved(text: str) -> str:
            return into_the_folder.sub(lambda _: str(self.path), text)

        environment = {name: moved(value) for name, value in unbound(variables).items()}
        return list(map(moved, words)), {**environment, **changes, "PWD": str(self.path)}


@contextlib.contextmanager
def _copying(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot copy {folder} to the temporary folder: {str(error)[:200]}") from None
