"""Recognising the statement that steps a compiled simulator, whose state can be neither read nor traced."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Iterable
from types import FrameType, FunctionType, MethodType, ModuleType

from nanbench.probe.source.statements import MISSING, Statement, called_name, evaluate

_ADVANCES = re.compile("step|simulate|integrate|advance", re.IGNORECASE)
_NO_SIMULATOR = frozenset({"builtins", "functools", "numpy", "torch", "unittest"})


@functools.lru_cache(maxsize=4096)
def _advancing_call(statement: Statement) -> ast.Call | None:
    call = statement.node.value if isinstance(statement.node, ast.Expr) else None
    return call if isinstance(call, ast.Call) and _ADVANCES.search(called_name(call)) else None


def package_stepped_by(statement: Statement, frame: FrameType) -> str | None:
    """Returns the package of a compiled function such as `mj_step`, if the statement calls one and keeps no result."""
    if (call := _advancing_call(statement)) is None:
        return None
    function = owner = evaluate(call.func, frame)
    if isinstance(call.func, ast.Attribute):
        owner = evaluate(call.func.value, frame)
        function = inspect.getattr_static(owner, call.func.attr, MISSING)
    if function is MISSING or issubclass(type(function), (FunctionType, MethodType, staticmethod, classmethod, type)):
        return None
    return next(iter(packages_of([owner]) - _NO_SIMULATOR), None)


def packages_of(values: Iterable[object]) -> set[str]:
    """Returns the top-level packages of these modules, functions and objects. A list stands for its items."""
    items = (value[0] if type(value) in (list, tuple) and value else value for value in values)  # type: ignore[index]
    return {_module_of(item).partition(".")[0] for item in items}


def _module_of(value: object) -> str:
    if type(value) is ModuleType:
        return value.__name__
    return str((value if type(value) is type(len) else type(value)).__module__)
