"""A run's own copy of the working folder, and the neighbours, home, temporary folder and caches around it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nanbench.errors import InputError
from nanbench.process.git import clone_without_files, repository_of, unbound
from nanbench.process.permissions import Permissions
from nanbench.process.stand_ins import link_entries, make_stand_in

if TYPE_CHECKING:  # it brings pydantic, which would delay the start of a diagnosed script
    from nanbench.process.folder import WorkingFolder

_NAMES_A_CACHE = re.compile(
    r"CACHE|^(HF_HOME|TORCH_HOME|TORCH_EXTENSIONS_DIR|TRITON_HOME|MPLCONFIGDIR|XDG_\w+_HOME|WANDB_(\w+_)?DIR)$"
)
# Without these, the libraries would try to connect for minutes, and then fail.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline"}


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


def surround(copy: PrivateCopy, variables: Mapping[str, str], permissions: Permissions, alias: Path) -> dict[str, str]:
    """Fill the mirror around the copy with links, and return the environment variables that lead into it.

    The user's own files get plain links, so that a write to one is refused in the open. What libraries keep for
    themselves gets stand-ins. `alias` becomes a name for the temporary folder that is short enough for a socket.
    """
    if permissions.uncontained:
        _link(copy, set(copy.original.parents), set(), set())
        return {}
    temporary, home = Path(variables.get("TMPDIR") or "/tmp").resolve(), _private_home(variables, permissions)
    named = {name: Path(value).resolve() for name, value in variables.items() if _is_a_cache(name, value)}
    caches = {name: path for name, path in named.items() if not permissions.allows_writing(path)}
    places, folders, disposable = dict(caches), {temporary}, set(caches.values())
    if home:
        places["HOME"] = home
        folders.add(home)
        disposable.update([*home.glob(".*"), home / "ray_results"])
    for path in (copy.original, temporary, *places.values()):
        folders.update(path.parents)
    _link(copy, folders, disposable, {temporary})
    if (ray := copy.place_of(temporary / "ray")).is_symlink():  # it would lead Ray to the user's own cluster
        ray.unlink()
    alias.symlink_to(copy.place_of(temporary))

    changes = {name: str(copy.place_of(path)) for name, path in places.items()}
    changes |= dict.fromkeys(("TMPDIR", "RAY_TMPDIR"), str(alias))
    if not permissions.network:
        changes |= {name: value for name, value in _OFFLINE.items() if variables.get(name) != "disabled"}
    return changes


def caches_in_place(variables: Mapping[str, str]) -> list[Path]:
    """Returns the caches that a run with a network writes to directly, so that a model is downloaded only once.

    A compiler's cache is not among them, because it would keep the paths of the private copy.
    """
    cache = Path(variables.get("XDG_CACHE_HOME") or Path(variables.get("HOME", "/"), ".cache"))
    hugging_face = Path(variables.get("HF_HOME") or cache / "huggingface")
    folders = (Path(variables.get("HF_HUB_CACHE") or hugging_face / "hub"), hugging_face / "xet")
    return [folder.resolve() for folder in folders if os.path.isdir(folder)]  # noqa: PTH112  (it never raises)


def _private_home(variables: Mapping[str, str], permissions: Permissions) -> Path | None:
    """Returns the home folder, unless the user has allowed new entries in the real one."""
    home = Path(variables.get("HOME") or os.path.expanduser("~")).resolve()  # noqa: PTH111  (it never raises)
    is_expected = any(path.parent == home and not path.exists() for path in permissions.writable)
    return None if is_expected or permissions.allows_writing(home) else home


def _is_a_cache(name: str, value: str) -> bool:
    return bool(_NAMES_A_CACHE.search(name)) and value.startswith("/") and os.pathsep not in value


def _link(copy: PrivateCopy, folders: set[Path], disposable: set[Path], all_disposable_in: set[Path]) -> None:
    """Make each folder in the mirror. Its entries at or under a `disposable` path get stand-ins."""
    outside = [folder for folder in folders if not folder.is_relative_to(copy.original)]
    for folder in outside:
        copy.place_of(folder).mkdir(parents=True, exist_ok=True)

    def is_stand_in(entry: Path) -> bool:
        return entry.parent in all_disposable_in or not disposable.isdisjoint((entry, *entry.parents))

    for folder in outside:
        link_entries(folder, copy.place_of(folder), is_stand_in)
