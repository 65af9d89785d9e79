"""Replacing attributes for a while."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any


def intercept(undo: ExitStack, owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Route calls of `owner.name` through `around(original, *args, **kwargs)` until `undo` closes."""
    original = getattr(owner, name)
    inherited = name not in vars(owner)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    if isinstance(owner, ModuleType):  # so that it is pickled by name, as the original would be
        replacement.__module__, replacement.__qualname__ = owner.__name__, name
    setattr(owner, name, replacement)
    if inherited:
        undo.callback(delattr, owner, name)
    else:
        undo.callback(setattr, owner, name, original)
