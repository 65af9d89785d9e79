"""Giving a second run the standard input that the first one read, and leaving the rest for the next command."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import socket
import stat
import struct
import termios
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

LARGEST = 256 * 2**20
_POLL_MILLISECONDS = 50


class StandardInput:
    def __init__(self, scratch: Path) -> None:
        self._copy = scratch / "stdin"
        self._copy.touch()
        try:
            self._mode = os.fstat(0).st_mode
        except OSError:
            self._mode = 0
        self._is_stream = stat.S_ISFIFO(self._mode) or stat.S_ISSOCK(self._mode)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(self._mode) else None
        self._is_over = threading.Event()

    @property
    def was_too_long(self) -> bool:
        """Whether the first run read more from a pipe than is kept."""
        return self._copy.stat().st_size > LARGEST

    @contextlib.contextmanager
    def first(self, keep: bool) -> Iterator[int | None]:
        """Give the first run its input.

        A file or a terminal is handed over as it is. A pipe is passed along, and copied on the way.
        """
        if not (keep and self._is_stream):
            yield None
            return
        reader, writer = os.pipe()
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, mmap.PAGESIZE)  # so that it has room only when it is empty
        passing = threading.Thread(target=self._pass_along, args=(writer,), daemon=True)
        passing.start()
        try:
            yield reader
        finally:
            self._is_over.set()
            passing.join(1)
            os.close(reader)

    @contextlib.contextmanager
    def again(self, typed: Sequence[str]) -> Iterator[int]:
        if self._start is None and not self._is_stream:
            self._copy.write_text("".join(f"{answer}\n" for answer in typed))
        # A file is opened anew, so that its position stays where the first run left it.
        with (self._copy if self._start is None else Path("/proc/self/fd/0")).open("rb", buffering=0) as file:
            file.seek(self._start or 0)
            yield file.fileno()

    def _pass_along(self, writer: int) -> None:
        """Show the script what is waiting, and take from the input only as much as it then reads."""
        with contextlib.suppress(OSError), open(writer, "wb"), self._copy.open("wb", buffering=0) as copy:
            while self._wait_for(0, select.POLLIN) and (shown := self._show(writer)) > 0:
                self._wait_for(writer, select.POLLOUT)
                (unread,) = struct.unpack("i", fcntl.ioctl(writer, termios.FIONREAD, bytes(4)))
                taken = os.read(0, shown - unread)
                if copy.tell() <= LARGEST:
                    copy.write(taken)

    def _show(self, writer: int) -> int:
        """Copy some of the input into the script's pipe without consuming it. Returns how many bytes."""
        if stat.S_ISFIFO(self._mode):
            return int(ctypes.CDLL(None).tee(0, writer, ctypes.c_size_t(mmap.PAGESIZE), 0))
        with socket.socket(fileno=os.dup(0)) as source:
            return os.write(writer, source.recv(mmap.PAGESIZE, socket.MSG_PEEK))

    def _wait_for(self, descriptor: int, event: int) -> bool:
        """Returns whether the event came before the run was over."""
        poll = select.poll()
        poll.register(descriptor, event)
        while not self._is_over.is_set():
            if poll.poll(_POLL_MILLISECONDS):
                return True
        return False
