"""Hearing numpy's floating-point warnings, whatever the warning filters say."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

import numpy as np


class _Log:
    def __init__(self, listener: Callable[[str, FrameType], None]) -> None:
        self._listener = listener

    def write(self, line: str) -> None:
        message = line.removeprefix("Warning: ").strip()
        self._listener(message, sys._getframe(1))
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def listen(undo: ExitStack, listener: Callable[[str, FrameType], None]) -> None:
    """Call `listener(message, frame)` before each warning, which is then issued as usual."""
    logged: dict[str, Any] = {kind: "log" for kind, action in np.geterr().items() if action == "warn"}
    undo.callback(np.seterrcall, np.seterrcall(_Log(listener)))
    undo.callback(np.seterr, **np.seterr(**logged))
