"""What imports, `shutil.rmtree`, `torch.save` and tests of existence need in a run's private copy of a folder."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from nanbench.probe.agent.imports import first_spec
from nanbench.probe.hooks.patching import intercept


class CopyFinder:
    """Finds a module in the copy, if Python's other finders find it in the original."""

    def __init__(self, original: Path, copy: Path) -> None:
        self._original, self._copy = original, copy

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("nanbench."):  # the folder may be a clone of nanbench, which is already half imported
            return None
        spec = first_spec(sys.meta_path[sys.meta_path.index(self) + 1 :], name, path, target)
        if spec and spec.has_location and spec.origin:
            file = Path(spec.origin).resolve()
            moved = self._copy / file.relative_to(self._original) if file.is_relative_to(self._original) else file
            if moved.resolve() != file and moved.exists():  # a virtual environment is linked to, and not copied
                return spec_from_file_location(name, moved)
        return spec


def let_rmtree_through_links(undo: ExitStack, shutil: Any) -> None:
    """`rmtree` refuses a link, and a folder that is read in place or lies beside the copy is one."""

    def rmtree(original: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        with suppress(OSError, TypeError):
            place = Path(path)
            if kwargs.get("dir_fd") is None and place.resolve() != place.absolute():
                with suppress(OSError):
                    os.utime(place)  # a write, so that any stand-in on the way becomes a copy
                target = place.readlink()
                if target.is_absolute() and f"{place.parent.resolve()}/{place.name}".endswith(str(target)):
                    path = target
        original(path, *args, **kwargs)

    intercept(undo, shutil, "rmtree", rmtree)


def show_tests_of_existence(undo: ExitStack) -> None:
    """Open each path that is tested for, since what a trial has read is known only by what it has opened."""

    def test(original: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        with suppress(OSError, TypeError, ValueError, IndexError):
            os.close(os.open(args[0], os.O_PATH))
        return original(*args, **kwargs)

    for owner, names in ((os.path, "exists isfile isdir"), (Path, "exists is_file is_dir")):
        for name in names.split():
            intercept(undo, owner, name, test)


def let_saves_into_absent_folders(undo: ExitStack, torch: Any) -> None:
    """`torch.save` checks that the folder exists, and one that a second run only seemed to make does not."""

    def save(original: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as closing:
            if isinstance(f, (str, os.PathLike)) and not Path(f).parent.exists():
                f = closing.enter_context(Path(f).open("wb"))
            original(obj, f, *args, **kwargs)

    intercept(undo, torch, "save", save)
