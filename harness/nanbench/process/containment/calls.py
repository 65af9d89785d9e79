"""System calls that the kernel holds until nanbench has answered them, as seccomp_unotify(2) describes."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import struct
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from nanbench.probe.redo import seccomp

# Each call's number on x86-64 and, if it has one, on ARM64.
# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None), "creat": (85, None), "openat": (257, 56), "truncate": (76, 45),
    "mkdir": (83, None), "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33),
    "link": (86, None), "linkat": (265, 37), "symlink": (88, None), "symlinkat": (266, 36),
    "unlink": (87, None), "rmdir": (84, None), "unlinkat": (263, 35),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "socket": (41, 198), "bind": (49, 200), "listen": (50, 201), "connect": (42, 203),
    "accept": (43, 202), "accept4": (288, 242), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "shmget": (29, 194), "semget": (64, 190), "msgget": (68, 186), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "kill": (62, 129), "execve": (59, 221),
}
# fmt: on
# Told that io_uring_setup, openat2, setxattrat and removexattrat do not exist, libraries use the calls above.
_HIDDEN = (425, 437, 463, 466)
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# These are held only if this argument has any of these bits, so that plain sending costs nothing.
_HELD_ONLY_IF = {"sendto": (4, 2**64 - 1), "kill": (1, 0xFF)}

_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CONTINUE, _AT_THIS_NUMBER = 1, 1
_LONGEST_PATH = 4096


def hold(names: Collection[str], has_killable_wait: bool) -> int:
    """Have these calls of this thread and its descendants held. Returns the descriptor on which they are received.

    With `has_killable_wait`, which needs Linux 5.19, a signal does not interrupt a call that has been received.
    """
    rules = [seccomp.always(number, seccomp.fail_with(errno.ENOSYS)) for number in _HIDDEN]
    for number, name in _names().items():
        if name in names and name in _HELD_ONLY_IF:
            rules.append(seccomp.if_any_bit(number, *_HELD_ONLY_IF[name], seccomp.NOTIFY))
        elif name in names:
            rules.append(seccomp.always(number, seccomp.NOTIFY))
    return seccomp.install(rules, _NEW_LISTENER | (_WAIT_KILLABLE if has_killable_wait else 0))


@functools.cache
def _names() -> dict[int, str]:
    column = ("x86_64", "aarch64").index(seccomp.machine())
    return {number: name for name, numbers in _NUMBERS.items() if (number := numbers[column]) is not None}


@dataclass(frozen=True)
class Call:
    """One held system call. It waits until `proceed`, `succeed` or `fail` is called."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]

    @classmethod
    def receive(cls, listener: int) -> Call:
        """Raises OSError if the caller has been interrupted since the listener was seen to be ready."""
        fcntl.ioctl(listener, _RECEIVE, buffer := bytearray(_NOTIFICATION.size))
        id_, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        return cls(listener, id_, thread, _names()[number], tuple(arguments))

    @property
    def is_waiting(self) -> bool:
        with contextlib.suppress(OSError):
            fcntl.ioctl(self.listener, _IS_VALID, struct.pack("Q", self.id))
            return True
        return False

    def integer(self, argument: int) -> int:
        """Returns an argument that is a C int."""
        return ctypes.c_int(self.arguments[argument]).value

    def descriptor(self, argument: int) -> Path:
        """Returns the link to the caller's open file whose number is this argument."""
        return Path(f"/proc/{self.thread}/fd/{self.integer(argument)}")

    def read(self, address: int, size: int) -> bytes:
        """Returns the caller's memory, or as much of it as is mapped."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def text(self, argument: int) -> str:
        address = self.arguments[argument]
        return os.fsdecode(self.read(address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""

    def give(self, descriptor: int, number: int | None = None) -> int:
        """Put one of nanbench's open files into the caller, in place of `number` if given. Returns its number there."""
        flags = 0 if number is None else _AT_THIS_NUMBER
        request = bytearray(struct.pack("QIIII", self.id, flags, descriptor, number or 0, os.O_CLOEXEC))
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))

    def proceed(self) -> None:
        """Let the kernel carry out the call."""
        self._answer(0, 0, _CONTINUE)

    def succeed(self, value: int = 0) -> None:
        """Have the call return this value, without being carried out."""
        self._answer(value, 0, 0)

    def fail(self, error: int = errno.EACCES) -> None:
        self._answer(0, -error, 0)

    def _answer(self, value: int, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # the caller has been killed
            fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", self.id, value, error, flags))
