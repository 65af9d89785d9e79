"""Reading a running frame's variables without changing them.

Before Python 3.13, `f_locals` is a copy, which Python writes back into the frame after each call of a trace function.
"""

from __future__ import annotations

import ctypes
import dis
import functools
import inspect
import sys
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any

_IS_A_COPY = sys.version_info < (3, 13)
_IS_3_12 = sys.implementation.name == "cpython" and sys.version_info[:2] == (3, 12)
_OWN_REFERENCES = 3  # the frame's, a variable's and an argument's
_FROM_CALL_TO_LOOP = 8
"""The most instructions between `locals` and the start of a loop over `locals().items()`."""


class _Frame(ctypes.Structure):
    """The start of a frame object in CPython 3.12, as `pycore_frame.h` lays it out."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("f_back", ctypes.c_void_p),
        ("f_frame", ctypes.c_void_p),
        ("f_trace", ctypes.c_void_p),
        ("f_lineno", ctypes.c_int),
        ("f_trace_lines", ctypes.c_bool),
        ("f_trace_opcodes", ctypes.c_bool),
        ("f_fast_as_locals", ctypes.c_bool),
    )


def variables_of(frame: FrameType) -> Mapping[str, Any]:
    """Returns the frame's own variables, or none of them where reading them could change the run."""
    code = frame.f_code
    if not _IS_A_COPY:
        return frame.f_locals
    if code.co_flags & inspect.CO_OPTIMIZED:
        return frame.f_locals if _can_be_copied(code) else {}
    # Up to 3.12.9, reading the variables of a module or a class sets a comprehension's to None (cpython#130809).
    return frame.f_globals if code.co_name == "<module>" else {}


def make_the_write_back_harmless(frame: FrameType) -> None:
    """Keep Python from changing the frame's variables when its trace function returns. Call this last in it."""
    if _IS_3_12:
        # Once anyone has read `f_locals`, a library included, the write-back can overwrite a comprehension's
        # variable. Python has no call that cancels it, so the flag that asks for it is cleared.
        _Frame.from_address(id(frame)).f_fast_as_locals = False
    else:
        variables_of(frame)  # a stale copy would undo another thread's work


def release_locals(frame: FrameType) -> None:
    """Empty the copy of a function's variables that reading them leaves behind.

    It would keep their values alive after the function has let go of them. Never call this from the frame's own
    trace function, because Python writes the copy back when that returns.
    """
    code = frame.f_code
    if _IS_A_COPY and code.co_flags & inspect.CO_OPTIMIZED and frame.f_trace is None:
        copy = variables_of(frame)
        if type(copy) is dict and sys.getrefcount(copy) <= _OWN_REFERENCES:  # or the script has it, from locals()
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                copy.pop(name, None)


def receiver_of(frame: FrameType) -> object:
    """Returns a method's `self`."""
    code = frame.f_code
    return variables_of(frame).get(code.co_varnames[0]) if code.co_argcount else None


def can_be_traced(frame: FrameType) -> bool:
    """Whether a trace function leaves the frame as it is. Python 3.10 copies the variables for every event."""
    return not _IS_A_COPY or _can_be_copied(frame.f_code)


def _can_be_copied(code: CodeType) -> bool:
    # In 3.12 a comprehension's variable may have the name of a closure's, and the copy has room for only one.
    if code.co_freevars and not set(code.co_freevars).isdisjoint(code.co_varnames):
        return False
    return not (("locals" in code.co_names or "vars" in code.co_names) and _loops_over_its_variables(code))


@functools.lru_cache(maxsize=256)
def _loops_over_its_variables(code: CodeType) -> bool:
    """Whether the code has a loop over `locals()`, which is that very copy and must not grow meanwhile."""
    steps = list(dis.get_instructions(code))
    for index, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL" and step.argval in ("locals", "vars"):
            following = [each.opname for each in steps[index + 1 : index + 1 + _FROM_CALL_TO_LOOP]]
            if "GET_ITER" in following and "CALL" in following[0]:
                return True
    return False
