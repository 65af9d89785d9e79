"""A seccomp filter that makes the kernel refuse whatever would reach outside the process by a new way.

It holds for C and C++ code too, which Python's audit hooks do not see.
"""

from __future__ import annotations

import errno
import os
from typing import NamedTuple

from nanbench.probe.redo import seccomp


class _Machine(NamedTuple):
    """One architecture's numbers, from the kernel's unistd.h."""

    clone: int
    opens: dict[int, int]
    """For each call that opens a file, which argument has the flags."""
    refused: tuple[int, ...]


# fmt: off
_MACHINES = {
    "x86_64": _Machine(56, {2: 1, 257: 2}, (
        85, 76, 77,  # creat, truncate, ftruncate
        82, 264, 316, 83, 258, 84, 133, 259,  # rename, mkdir, rmdir and mknod, in all their forms
        86, 265, 88, 266, 87, 263,  # link, symlink, unlink
        90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 280,  # chmod, chown, utime
        188, 189, 190, 197, 198, 199,  # setxattr, removexattr
        41, 42, 49, 69, 242,  # socket, connect, bind, msgsnd, mq_timedsend
        57, 58, 59, 322, 62,  # fork, vfork, execve, execveat, kill
    )),
    "aarch64": _Machine(220, {56: 2}, (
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

_CLONE_THREAD, _ALL_THREADS = 0x10000, 1


def refuse_changes(allows_read_write: bool) -> None:
    """From now on, no thread can create, change or remove a file, open a socket, or start or signal a process.

    It cannot be undone. `allows_read_write` lets what exists be opened with a plain O_RDWR, as a GPU's driver opens
    its device. Raises OSError if the kernel or the architecture does not support it.
    """
    machine, refuse = _MACHINES[seccomp.machine()], seccomp.fail_with(errno.EPERM)
    writing = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | (0 if allows_read_write else os.O_RDWR)
    rules = [seccomp.always(number, refuse) for number in (*machine.refused, *_REFUSED_EVERYWHERE)]
    rules += [seccomp.always(number, seccomp.fail_with(errno.ENOSYS)) for number in _HIDDEN]
    rules += [seccomp.if_any_bit(number, flags, writing, refuse) for number, flags in machine.opens.items()]
    rules.append(seccomp.if_any_bit(machine.clone, 0, _CLONE_THREAD, seccomp.ALLOW, otherwise=refuse))
    seccomp.install(rules, _ALL_THREADS)
