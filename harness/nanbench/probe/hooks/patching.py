"""Replacing an attribute for a while, and the closure of an optimizer step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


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


def with_closure_wrapped(
    args: tuple[Any, ...], kwargs: dict[str, Any], wrap: Callable[[Any, Callable[..., Any]], Callable[..., Any]]
) -> Arguments | None:
    """Returns a step's arguments with `wrap(optimizer, closure)` in its closure's place, or None if it has none.

    They are as a step's pre-hook gets them, with the optimizer first.
    """
    if kwargs and callable(closure := kwargs.get("closure")):
        return args, {**kwargs, "closure": wrap(args[0], closure)}
    if len(args) == 2 and isinstance(args[1], (FunctionType, MethodType, partial)):
        return (args[0], wrap(*args)), kwargs
    return None
