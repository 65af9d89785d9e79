"""Giving a second run the standard input that the first one read."""

from __future__ import annotations

import contextlib
import os
import stat
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

LARGEST = 256 * 2**20


class StandardInput:
    def __init__(self, scratch: Path) -> None:
        self._copy = scratch / "stdin"
        self._copy.touch()
        try:
            mode = os.fstat(0).st_mode
        except OSError:
            mode = 0
        self._is_stream = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None

    @contextlib.contextmanager
    def first(self, keep: bool) -> Iterator[int | None]:
        """Give the first run its input.

        A file or a terminal is handed over as it is. A pipe is passed along, and copied on the way.
        """
        if not (keep and self._is_stream):
            yield None
            return
        reader, writer = os.pipe()
        threading.Thread(target=self._pass_along, args=(writer,), daemon=True).start()
        try:
            yield reader
        finally:
            os.close(reader)

    @contextlib.contextmanager
    def again(self, typed: Sequence[str]) -> Iterator[int | None]:
        if self._start is not None:
            os.lseek(0, self._start, os.SEEK_SET)
            yield None
        elif self._is_stream or typed:
            if not self._is_stream:
                self._copy.write_text("".join(f"{answer}\n" for answer in typed))
            with self._copy.open("rb") as copy:
                yield copy.fileno()
        else:
            yield subprocess.DEVNULL

    def _pass_along(self, writer: int) -> None:
        with contextlib.suppress(OSError), open(writer, "wb") as script, self._copy.open("wb", buffering=0) as copy:
            while chunk := os.read(0, 65_536):
                if copy.tell() < LARGEST:
                    copy.write(chunk)
                script.write(chunk)
                script.flush()
