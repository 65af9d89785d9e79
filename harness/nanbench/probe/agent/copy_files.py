"""Keeping `shutil.rmtree` and `torch.save` working in a private copy. Each checks its path before it writes."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from nanbench.probe.hooks.patching import intercept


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


def let_saves_into_absent_folders(undo: ExitStack, torch: Any) -> None:
    """`torch.save` checks that the folder exists, and one that a second run only seemed to make does not."""

    def save(original: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as closing:
            if isinstance(f, (str, os.PathLike)) and not Path(f).parent.exists():
                f = closing.enter_context(Path(f).open("wb"))
            original(obj, f, *args, **kwargs)

    intercept(undo, torch, "save", save)
