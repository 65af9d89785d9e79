"""The fence, which cuts a process off from everything outside it for the rest of its life."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import re
import resource
import signal
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from nanbench.probe.redo.system_calls import refuse_changes

_GPU = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
_SHARED_MAPPING = re.compile(r"^(\w+)-(\w+) rw.s (\w+) \S+ \d+ +(/.*)$", re.M)
_MAP_FIXED, _MAP_NORESERVE, _MREMAP_MAYMOVE_AND_FIXED = 0x10, 0x4000, 3


class Fence:
    """Keeps every thread of this process from writing to any file, socket, pipe or device, other than a GPU.

    The kernel refuses to open or change anything new. What is open already leads to /dev/null instead, so a print or
    a line of logging still works, and memory that is shared with a file or a process becomes private. Files can
    still be read. Only the descriptors that are `kept` stay as they were. Raises OSError if any of that fails.
    """

    def __init__(self, kept: Collection[int], before_cutting: Callable[[], None] = lambda: None) -> None:
        self._null = os.open(os.devnull, os.O_RDWR)
        self._size_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        refuse_changes(allows_read_write=any(target.startswith(_GPU) for target in _descriptors().values()))
        before_cutting()  # a thread may have opened a file at the last moment
        for descriptor, target in _descriptors().items():
            if descriptor not in (*kept, self._null) and not target.startswith((*_GPU, "anon_inode:")):
                self._cut(descriptor)
        for mapping in _SHARED_MAPPING.finditer(os.fsdecode(Path("/proc/self/maps").read_bytes())):
            # A GPU's pinned memory is mapped from its device or from /dev/zero.
            if mapping[4].startswith("/dev/shm/") or not mapping[4].startswith("/dev/"):
                _make_private(int(mapping[1], 16), int(mapping[2], 16), int(mapping[3], 16), mapping[4])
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

    def _cut(self, descriptor: int) -> None:
        try:
            mode, access = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        except OSError:  # it has been closed since it was listed
            return
        is_stored = stat.S_ISREG(mode) or stat.S_ISDIR(mode)
        if access == os.O_RDONLY and (is_stored or _target(descriptor).endswith("random")):
            return
        if is_stored and access == os.O_RDWR:
            stand_in = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(stand_in, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(stand_in, descriptor)
            os.close(stand_in)
            return
        if not is_stored:
            os.dup(descriptor)  # never used, but the other end must not see it close
        os.dup2(self._null, descriptor)


def _descriptors() -> dict[int, str]:
    return {int(entry.name): _target(int(entry.name)) for entry in list(Path("/proc/self/fd").iterdir())}


def _target(descriptor: int) -> str:
    try:
        return str(Path(f"/proc/self/fd/{descriptor}").readlink())
    except OSError:
        return ""


def _make_private(start: int, end: int, offset: int, path: str) -> None:
    """Put private memory with the same contents in the place of a shared mapping, such as an np.memmap."""
    libc, size = ctypes.CDLL(None, use_errno=True), end - start
    libc.mmap.restype = libc.mremap.restype = ctypes.c_ssize_t

    def call(function: Any, *arguments: int) -> int:
        if (address := function(*map(ctypes.c_ssize_t, arguments))) == -1:
            raise OSError(ctypes.get_errno(), f"the mapping of {path} could not be made private")
        return int(address)

    writable = mmap.PROT_READ | mmap.PROT_WRITE
    if Path(path).is_file():  # it may be larger than memory, and this copies only the pages that are written
        with Path(path).open("rb") as file:
            call(
                libc.mmap, start, size, writable, mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE, file.fileno(), offset
            )
    else:
        copy = call(libc.mmap, 0, size, writable, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memmove(copy, start, size)
        call(libc.mremap, copy, size, size, _MREMAP_MAYMOVE_AND_FIXED, start)


def _refuse_read_write(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and arguments[2] & os.O_RDWR:
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), arguments[0])
