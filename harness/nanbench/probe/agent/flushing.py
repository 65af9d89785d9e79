"""Doing what the end of the interpreter would do for a script's files, in a process that is about to be fenced.

Only a process that cannot be forked needs this, which is one that has opened a GPU. It searches as it ends.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from nanbench.probe.introspect.heap import existing

# By module, classes whose output is only readable once they are closed, and that leave that to C as Python ends.
_CLOSED_BY_C = {"h5py": "File", "gzip": "GzipFile", "bz2": "BZ2File", "lzma": "LZMAFile"}


def finish_files() -> None:
    """Run the finalisers that are written in Python, and then flush every file, from the outermost layer inwards."""
    # torch's own hold nothing of the user's, and the search needs what they would free.
    kinds = {kind for kind in set(map(type, gc.get_objects())) if type(_finaliser(kind)) is FunctionType}
    _call("__del__", [each for each in existing(*kinds) if not type(each).__module__.startswith("torch")])
    _call("flush", existing(io.TextIOWrapper))
    compressed = existing(
        *(getattr(sys.modules[name], kind) for name, kind in _CLOSED_BY_C.items() if name in sys.modules)
    )
    _call("close", filter(_is_being_written, compressed))
    _call("flush", existing(io.BufferedWriter, io.BufferedRandom))
    ctypes.CDLL(None).fflush(None)


def _finaliser(kind: type) -> object:
    return next((vars(base)["__del__"] for base in kind.__mro__ if "__del__" in vars(base)), None)


def _call(method: str, objects: Iterable[Any]) -> None:
    for each in objects:
        with contextlib.suppress(Exception):  # it may be closed already, or broken
            getattr(each, method)()


def _is_being_written(file: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(file.writable() if isinstance(file, io.IOBase) else file.mode != "r")
    return False
