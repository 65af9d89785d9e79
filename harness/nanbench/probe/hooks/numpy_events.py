"""Hearing numpy's floating-point warnings, whatever the warning filters say.

numpy tells a handler of each one only if its mode is "log", so "warn" is turned into that and the handler warns.
The script must not notice: it is shown its own settings, and a handler of its own displaces ours.
"""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

import numpy as np

from nanbench.probe.hooks.patching import intercept

WarningListener = Callable[[str, FrameType], object]
_SETTINGS = {name: getattr(np, name) for name in ("geterr", "seterr", "geterrcall", "seterrcall")}
_geterr, _seterr, _geterrcall, _seterrcall = _SETTINGS.values()


class _Log:
    def __init__(self, listener: WarningListener, kinds: list[str]) -> None:
        self.listener, self.kinds = listener, kinds

    def write(self, line: str) -> None:
        message = line.removeprefix("Warning: ").strip()
        self.listener(message, sys._getframe(1))
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def listen(undo: ExitStack, listener: WarningListener) -> None:
    """Call `listener(message, frame)` before each warning of this thread, which is then issued as usual."""

    def as_the_script_set_it(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _give_back()
        try:
            return original(*args, **kwargs)
        finally:
            take_over(listener)

    if isinstance(earlier := _geterrcall(), _Log):  # watch() in a script that is being diagnosed
        undo.callback(take_over, earlier.listener)
    undo.callback(_give_back)
    take_over(listener)
    for name in _SETTINGS:
        intercept(undo, np, name, as_the_script_set_it)
    intercept(undo, np.errstate, "__init__", _make_errstate)


def listen_to_nan_to_num(undo: ExitStack, listener: Callable[[Any], object]) -> None:
    """Call `listener` with each array of floats that np.nan_to_num() is about to work on.

    numba and the array libraries know that function by its identity, so one that it calls is patched instead.
    """

    def isneginf(original: Callable[..., Any], array: Any, *args: Any, **kwargs: Any) -> Any:
        listener(array)
        return original(array, *args, **kwargs)

    module = sys.modules[inspect.unwrap(np.nan_to_num).__globals__["__name__"]]
    intercept(undo, module, "isneginf", isneginf)


def take_over(listener: WarningListener) -> None:
    """Listen on this thread, unless the script has a handler there. numpy keeps its settings for each thread."""
    _give_back()
    if _geterrcall() is None:
        kinds = [kind for kind, mode in _geterr().items() if mode == "warn"]
        _seterrcall(_Log(listener, kinds))
        _seterr(**dict.fromkeys(kinds, "log"))


def _give_back() -> None:
    if isinstance(_geterrcall(), _Log):
        _seterr(**_taken_modes())
        _seterrcall(None)


def _taken_modes() -> dict[str, str]:
    taken = handler.kinds if isinstance(handler := _geterrcall(), _Log) else []
    return {kind: "warn" for kind, mode in _geterr().items() if mode == "log" and kind in taken}


def _make_errstate(original: Callable[..., None], state: Any, **settings: Any) -> None:
    if "call" in settings and settings.get("all") is None:
        settings = _taken_modes() | {name: mode for name, mode in settings.items() if mode or name == "call"}
    original(state, **settings)
