"""Hearing what a script gives to the functions that save arrays."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from nanbench.probe.hooks.patching import intercept


def listen(undo: ExitStack, listener: Callable[[list[object]], None]) -> None:
    """Call `listener` with the arguments of each save, before anything is written."""

    def save(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            listener([*args, *kwargs.values()])
        except Exception:  # watch() raises, and the rest of what is saved may be the only good copy
            original(*args, **kwargs)
            raise
        return original(*args, **kwargs)

    intercept(undo, torch, "save", save)
    intercept(undo, pickle, "dump", save)
    for name in ("save", "savez", "savez_compressed", "savetxt"):
        intercept(undo, np, name, save)
