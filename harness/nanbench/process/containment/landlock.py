"""Landlock, with which the kernel itself refuses a thread and its descendants all but a few files and devices."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterable
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1
_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_REMOVE_OR_MAKE = 0x1FF0
_OF_A_FILE = _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SIGNAL = 1 << 1


def version() -> int:
    """Returns the version of Landlock's interface. Raises OSError if there is none."""
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        raise OSError(error.errno, "the kernel has no Landlock, which needs Linux 5.13 and must be enabled") from None


def restrict(writable: Iterable[Path]) -> None:
    """From now on, this thread can write only under these paths, and open no device but those among them."""
    known = version()
    rights = _WRITE_FILE | _READ_FILE | _REMOVE_OR_MAKE
    if known >= 2:
        rights |= _REFER
    if known >= 3:
        rights |= _TRUNCATE
    attributes = struct.pack("3Q", rights, 0, _SCOPE_SIGNAL if known >= 6 else 0)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path in Path("/").iterdir():
            if path.name != "dev":  # merely opening a serial port resets what is plugged into it
                _allow(ruleset, path, _READ_FILE)
        for path in writable:
            _allow(ruleset, path, rights)
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        descriptor = os.open(path, os.O_PATH)
        try:
            rule = struct.pack("=Qi", rights if path.is_dir() else rights & _OF_A_FILE, descriptor)
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)


def _call(*arguments: int | bytes | None) -> int:
    typed = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*typed)) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock failed ({os.strerror(ctypes.get_errno())})")
    return int(result)
