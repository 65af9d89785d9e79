"""The ways to patch: replacing an attribute, hearing a method or an audit event, and wrapping a step's closure."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType, FunctionType, MethodType, ModuleType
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


class HeardMethod:
    """Tells its listeners whenever a method is looked up on an instance, and then gives the method itself.

    No wrapper lies between the caller and the method, so its warnings and tracebacks name the same lines as without.
    """

    def __init__(self, method: Any, is_inherited: bool) -> None:
        self.method, self.is_inherited = method, is_inherited
        self.listeners: tuple[Callable[[Any, FrameType], object], ...] = ()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is not None and (caller := sys._getframe().f_back):
            for listener in self.listeners:
                listener(instance, caller)
        return self.method.__get__(instance, owner)


def hear(undo: ExitStack, owner: type, name: str, listener: Callable[[Any, FrameType], object]) -> HeardMethod:
    """Call `listener(instance, caller)` before each call of that method, until `undo` closes."""
    found = inspect.getattr_static(owner, name)
    heard = found if isinstance(found, HeardMethod) else HeardMethod(found, name not in vars(owner))

    def leave() -> None:
        heard.listeners = tuple(each for each in heard.listeners if each is not listener)
        if not heard.listeners and vars(owner).get(name) is heard:
            if heard.is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, heard.method)

    heard.listeners += (listener,)
    setattr(owner, name, heard)
    undo.callback(leave)
    return heard


def listen_to_audit_events(listeners: dict[str, Callable[[str, tuple[Any, ...]], None]]) -> None:
    """Give each of these events to its listener, for good. Python calls each hook at every id(), so there is one."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in listeners:
            listeners[event](event, arguments)

    sys.addaudithook(audit)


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
