"""Telling a method's receiver from a module, in the source of a call."""

from __future__ import annotations

import ast

_MODULES = frozenset(
    {"torch", "th", "T", "np", "numpy", "math", "F", "functional", "nn", "linalg", "random", "special", "scipy"}
)


def receiver_in(call: ast.Call) -> ast.expr | None:
    """Returns the `x` of `x.log()`, and None for `torch.log(x)` or `log(x)`."""
    if not isinstance(call.func, ast.Attribute):
        return None
    owner = call.func.value
    return None if getattr(owner, "id", getattr(owner, "attr", "")) in _MODULES else owner
