"""Acting on the gradients of an optimizer step that computes them itself, in a closure."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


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
