"""A seccomp filter that makes the kernel refuse whatever would reach outside the process by a new way.

It holds for C and C++ code too, which Python's audit hooks do not see. libseccomp would write it for us, but the
probe cannot count on anything being installed.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct
from typing import NamedTuple


class _Machine(NamedTuple):
    """One architecture's numbers, from the kernel's unistd.h and audit.h."""

    audit_arch: int
    seccomp: int
    clone: int
    opens: dict[int, int]
    """For each call that opens a file, which argument has the flags."""
    refused: tuple[int, ...]


# fmt: off
_MACHINES = {
    "x86_64": _Machine(0xC000003E, 317, 56, {2: 1, 257: 2}, (
        85, 76, 77,  # creat, truncate, ftruncate
        82, 264, 316, 83, 258, 84, 133, 259,  # rename, mkdir, rmdir and mknod, in all their forms
        86, 265, 88, 266, 87, 263,  # link, symlink, unlink
        90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 280,  # chmod, chown, utime
        188, 189, 190, 197, 198, 199,  # setxattr, removexattr
        41, 42, 49, 69, 242,  # socket, connect, bind, msgsnd, mq_timedsend
        57, 58, 59, 322, 62,  # fork, vfork, execve, execveat, kill
    )),
    "aarch64": _Machine(0xC00000B7, 277, 220, {56: 2}, (
        45, 46,
        38, 276, 34, 33,
        37, 36, 35,
        52, 53, 54, 55, 88,
        5, 6, 7, 14, 15, 16,
        198, 203, 200, 189, 182,
        221, 281, 129,
    )),
}
# fmt: on
# The same everywhere: pidfd_send_signal, io_uring_setup, io_uring_enter, fchmodat2.
_REFUSED_EVERYWHERE = (424, 425, 426, 452)
# clone3 and openat2 keep their flags where a filter cannot look. Told that they do not exist, libc uses the old ones.
_HIDDEN = (435, 437)

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_CLONE_THREAD = 0x10000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _ALL_THREADS = 38, 1, 1


def refuse_changes(allows_read_write: bool) -> None:
    """From now on, no thread can create, change or remove a file, open a socket, or start or signal a process.

    It cannot be undone. `allows_read_write` lets what exists be opened with a plain O_RDWR, as a GPU's driver opens
    its device. Raises OSError if the kernel or the architecture does not support it.
    """
    machine = _MACHINES.get(platform.machine()) if platform.system() == "Linux" else None
    if machine is None or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"there is no seccomp filter for {platform.system()} on {platform.machine()}")
    steps = _program(machine, allows_read_write)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))) or libc.syscall(
        *map(ctypes.c_long, (machine.seccomp, _SET_MODE_FILTER, _ALL_THREADS)), program
    ):
        raise OSError(ctypes.get_errno(), "the kernel refused a seccomp filter")


def _program(machine: _Machine, allows_read_write: bool) -> list[tuple[int, int, int, int]]:
    """Returns BPF instructions: an operation, how many to skip if it is true and if it is false, and a constant."""
    allow, refuse = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _FAIL_WITH | errno.EPERM)
    steps = [(_LOAD, 0, 0, _ARCH), (_IF_EQUAL, 1, 0, machine.audit_arch), refuse, (_LOAD, 0, 0, _NUMBER)]
    for number in (*machine.refused, *_REFUSED_EVERYWHERE):
        steps += [(_IF_EQUAL, 0, 1, number), refuse]
    for number in _HIDDEN:
        steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS)]
    writing = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | (0 if allows_read_write else os.O_RDWR)
    for number, flags in machine.opens.items():
        steps += [(_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, _ARGUMENTS + 8 * flags), (_IF_ANY_BIT, 0, 1, writing)]
        steps += [refuse, allow]
    steps += [(_IF_EQUAL, 0, 3, machine.clone), (_LOAD, 0, 0, _ARGUMENTS), (_IF_ANY_BIT, 1, 0, _CLONE_THREAD), refuse]
    return [*steps, allow]
