"""Writing and installing a seccomp filter, for the fence and for a contained run.

libseccomp would do it for us, but the probe cannot count on anything being installed.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterable

Rule = list[tuple[int, int, int, int]]
"""BPF instructions: an operation, how many to skip if it is true and if it is false, and a constant."""

ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
# Each architecture's number in audit.h, and its number for the seccomp call.
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1


def machine() -> str:
    """Returns this machine's architecture. Raises OSError if there is no filter for it."""
    if platform.system() != "Linux" or platform.machine() not in _MACHINES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"there is no seccomp filter for {platform.system()} on {platform.machine()}")
    return platform.machine()


def fail_with(error: int) -> int:
    return 0x00050000 | error


def always(call: int, action: int) -> Rule:
    return [(_IF_EQUAL, 0, 1, call), (_RETURN, 0, 0, action)]


def if_any_bit(call: int, argument: int, bits: int, action: int, otherwise: int = ALLOW) -> Rule:
    """Returns the rule that takes `action` for this system call if the argument has any of these 64 bits."""
    low = _ARGUMENTS + 8 * argument
    return [
        (_IF_EQUAL, 0, 6, call),
        (_LOAD, 0, 0, low),
        (_IF_ANY_BIT, 2, 0, bits & 0xFFFFFFFF),
        (_LOAD, 0, 0, low + 4),
        (_IF_ANY_BIT, 0, 1, bits >> 32),
        (_RETURN, 0, 0, action),
        (_RETURN, 0, 0, otherwise),
    ]


def install(rules: Iterable[Rule], flags: int) -> int:
    """Install a filter that allows whatever no rule names. Returns what the kernel does, and raises OSError."""
    architecture, seccomp = _MACHINES[machine()]
    steps = [(_LOAD, 0, 0, _ARCH), (_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, fail_with(errno.EPERM))]
    steps += [(_LOAD, 0, 0, _NUMBER), *(step for rule in rules for step in rule), (_RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))  # the next call fails if this one has
    if (result := libc.syscall(*map(ctypes.c_long, (seccomp, _SET_MODE_FILTER, flags)), program)) < 0:
        raise OSError(ctypes.get_errno(), f"the kernel refused a seccomp filter ({os.strerror(ctypes.get_errno())})")
    return int(result)
