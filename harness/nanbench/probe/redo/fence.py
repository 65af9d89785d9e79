"""The fence, which cuts a process off from everything outside it for the rest of its life."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import resource
import signal
import socket
import stat
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nanbench.probe.redo import seccomp
from nanbench.probe.redo.mappings import make_private

_GPU = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


class Fence:
    """Keeps every thread of this process from writing to any file, socket, pipe or device, other than a GPU.

    The kernel refuses to open or change anything new. What is open already leads to /dev/null instead, so a print or
    a line of logging still works, and memory that is shared with a file or a process becomes private. Files can
    still be read. Only the descriptors that are `kept` stay as they were. Raises OSError if any of that fails.
    """

    def __init__(self, kept: Collection[int], is_in_a_copy: bool = False) -> None:
        """In a forked copy, the other end of a pipe or a socket must be able to see the original close it."""
        self._null, self._holds_connections = os.open(os.devnull, os.O_RDWR), not is_in_a_copy
        self._size_limit, is_on_a_gpu = resource.getrlimit(resource.RLIMIT_FSIZE), has_opened_a_gpu()
        refuse_changes(allows_read_write=is_on_a_gpu)
        spared = (*_GPU, "anon_inode:") if self._holds_connections else ()
        cut = {number: target for number, target in _descriptors().items() if number not in (*kept, self._null)}
        stand_ins = _quiet_stand_ins(cut) if is_on_a_gpu else {}
        for descriptor, target in cut.items():
            if target and not target.startswith(spared):
                self._cut(descriptor, stand_ins.get(descriptor, self._null))
        make_private(is_on_a_gpu)
        # These two close the gap that is left for a GPU's driver.
        sys.addaudithook(_refuse_read_write)
        self._forbid_writes()

    @contextlib.contextmanager
    def writing_to_kept_files(self) -> Iterator[None]:
        resource.setrlimit(resource.RLIMIT_FSIZE, self._size_limit)
        try:
            yield
        finally:
            self._forbid_writes()

    def _forbid_writes(self) -> None:
        with contextlib.suppress(ValueError):  # only the main thread may, and Python ignores it from the start
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, self._size_limit[1]))

    def _cut(self, descriptor: int, stand_in: int) -> None:
        try:
            mode, access = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        except OSError:  # it has been closed since it was listed
            return
        is_stored = stat.S_ISREG(mode)
        if stat.S_ISDIR(mode) or (access == os.O_RDONLY and _target(descriptor).endswith("random")):
            return
        if is_stored and access != os.O_WRONLY:
            # Opened anew even if it is only read, because another process may share its position and its locks.
            with (
                contextlib.suppress(OSError),
                os.fdopen(os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY), "rb", 0) as own,
            ):
                own.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
                os.dup2(own.fileno(), descriptor)
                return
        if not is_stored and self._holds_connections:
            os.dup(descriptor)  # never used, but the other end must not see it close
        os.dup2(stand_in, descriptor)


def _quiet_stand_ins(descriptors: Mapping[int, str]) -> dict[int, int]:
    """Returns the ends of new pipes, to replace each listening socket, and each pipe whose two ends are both here.

    A GPU's driver has threads that wait on those. /dev/null is always ready, which they take for the order to end.
    """
    stand_ins: dict[int, int] = {}
    pipes: dict[str, dict[int, int]] = defaultdict(dict)
    for descriptor, target in descriptors.items():
        with contextlib.suppress(OSError):  # it has been closed since it was listed
            if target.startswith("pipe:"):
                pipes[target][descriptor] = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            elif target.startswith("socket:") and _is_listening(descriptor):
                stand_ins[descriptor], _ = os.pipe2(os.O_NONBLOCK)
    for ends in pipes.values():
        if set(ends.values()) == {os.O_RDONLY, os.O_WRONLY}:
            reader, writer = os.pipe2(os.O_NONBLOCK)
            stand_ins |= {end: reader if access == os.O_RDONLY else writer for end, access in ends.items()}
    return stand_ins


def _is_listening(descriptor: int) -> bool:
    # Told that it does not block, Python leaves alone its real mode, which other processes may share.
    with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=os.dup(descriptor)) as own:
        return bool(own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))


def has_opened_a_gpu() -> bool:
    return any(target.startswith(_GPU) for target in _descriptors().values())


def _descriptors() -> dict[int, str]:
    return {int(entry.name): _target(int(entry.name)) for entry in list(Path("/proc/self/fd").iterdir())}


def _target(descriptor: int) -> str:
    try:
        return str(Path(f"/proc/self/fd/{descriptor}").readlink())
    except OSError:
        return ""


def _refuse_read_write(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and arguments[2] & os.O_RDWR:
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), arguments[0])


class _Machine(NamedTuple):
    """One architecture's numbers, from the kernel's unistd.h."""

    clone: int
    opens: dict[int, int]
    """The position of the flags among the arguments of each call that opens a file."""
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
    """Keep every thread from changing a file, opening a socket, or starting or signalling a process.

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
