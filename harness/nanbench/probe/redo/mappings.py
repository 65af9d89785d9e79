"""Making the memory that a process shares with files and other processes its own."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nanbench.probe.introspect.heap import existing

_SHARED_MAPPING = re.compile(r"^(\w+)-(\w+) rw.s (\w+) \S+ (\d+) +(/.*)$", re.M)
_MAP_FIXED, _MAP_NORESERVE, _MREMAP_MAYMOVE_AND_FIXED = 0x10, 0x4000, 3
_WRITABLE = mmap.PROT_READ | mmap.PROT_WRITE
_ANONYMOUS = "/dev/zero"
_LARGEST_COPIED = 2**26


def make_private(has_a_gpu: bool) -> None:
    """Put private memory with the same contents in the place of each shared mapping. Raises OSError if that fails."""
    # A GPU's pinned memory is anonymous too, and must stay where it is.
    of_python = set(_addresses_of_mmaps()) if has_a_gpu else None
    for found in _SHARED_MAPPING.finditer(os.fsdecode(Path("/proc/self/maps").read_bytes())):
        (start, end, offset), inode, path = (int(each, 16) for each in found.groups()[:3]), int(found[4]), found[5]
        is_anonymous = path.startswith(_ANONYMOUS) and (of_python is None or start in of_python)
        if is_anonymous or path.startswith("/dev/shm/") or not path.startswith("/dev/"):
            _replace(start, end - start, offset, inode, path)


def _replace(start: int, size: int, offset: int, inode: int, path: str) -> None:
    """Copy a small mapping, which other processes may go on to change. A large one may be larger than memory."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = libc.mremap.restype = ctypes.c_ssize_t

    def call(function: Any, *arguments: int) -> int:
        if (address := function(*map(ctypes.c_ssize_t, arguments))) == -1:
            raise OSError(ctypes.get_errno(), f"the mapping of {path} could not be made private")
        return int(address)

    file = _file_of(path, inode)
    # Reading past the end of a file that has been cut short would kill the process.
    if file and (size > _LARGEST_COPIED or file.stat().st_size + mmap.PAGESIZE <= offset + size):
        with file.open("rb") as opened:  # this copies only the pages that are written
            flags = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
            call(libc.mmap, start, size, _WRITABLE, flags, opened.fileno(), offset)
        return
    copy = call(libc.mmap, 0, size, _WRITABLE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE, -1, 0)
    pages = ctypes.create_string_buffer(b"\1" * (size // mmap.PAGESIZE), size // mmap.PAGESIZE)
    if size > _LARGEST_COPIED:  # reading a page that was never written would allocate it
        call(libc.mincore, start, size, ctypes.addressof(pages))
    for run in re.finditer(b"\1+", pages.raw):
        first, length = run.start() * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE
        ctypes.memmove(copy + first, start + first, length)
    call(libc.mremap, copy, size, size, _MREMAP_MAYMOVE_AND_FIXED, start)


def _file_of(path: str, inode: int) -> Path | None:
    """Returns a path that opens the mapped file. A deleted one, such as Ray's object store, may still be held open."""
    if Path(path).is_file():
        return Path(path)
    for link in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            if str(link.readlink()) == path and link.stat().st_ino == inode:
                return link
    return None


def _addresses_of_mmaps() -> Iterator[int]:
    for memory in existing(mmap.mmap):
        with contextlib.suppress(TypeError, ValueError):  # read-only, or closed
            yield ctypes.addressof(ctypes.c_char.from_buffer(memory))
