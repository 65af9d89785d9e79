"""Reading what a command prints, as it prints it: its scores, and the last lines in case it dies."""

from __future__ import annotations

import contextlib
import io
import re
import threading
from collections import deque
from collections.abc import Callable
from textwrap import shorten
from typing import IO

from click import unstyle

from nanbench.process.printed_scores import likely_pattern, score_in

_LINES_KEPT, _LONGEST_LINE = 200, 10_000
_COMPLAINT = re.compile(r"error|unrecogni[sz]ed|no such|unknown|invalid|could not", re.IGNORECASE)


class Output:
    """Reads a run's output in a thread. `pattern` captures its scores, and `on_line` is given each line."""

    def __init__(
        self,
        pattern: str = "",
        updates: Callable[[], int] = lambda: 0,
        on_line: Callable[[str], object] = lambda line: None,
    ) -> None:
        self._pattern, self._updates, self._on_line = re.compile(pattern) if pattern else None, updates, on_line
        self._tail: deque[str] = deque(maxlen=_LINES_KEPT)
        self.readings: list[tuple[int, float]] = []
        """Each score, with the updates that had finished when it was read."""
        self.misread = ""
        """A clause on the first capture that begins as a number, and is none or only a part of one."""

    def start(self, stream: IO[bytes]) -> None:
        self._reader = threading.Thread(target=self._read, args=[stream], daemon=True)
        self._reader.start()

    def finish(self) -> None:
        self._reader.join(2)  # a process that escaped may hold the pipe open

    @property
    def tail(self) -> str:
        return "".join(self._tail.copy())

    def likely_pattern(self) -> str:
        return likely_pattern(list(self._tail.copy()))

    def last_line(self, prefers_a_complaint: bool = False) -> str:
        lines = [line for line in self._tail.copy() if any(map(str.isalnum, line))]
        complaints = list(filter(_COMPLAINT.search, lines[-12:])) if prefers_a_complaint else []
        return shorten((complaints or lines or [""])[-1].strip(" │\n"), 240)

    def _read(self, stream: IO[bytes]) -> None:
        text = io.TextIOWrapper(stream, encoding="utf-8", errors="replace")
        while line := text.readline(_LONGEST_LINE):
            self._tail.append(line := unstyle(line))
            with contextlib.suppress(OSError, ValueError):  # a log that is full or closed must not block the run
                self._on_line(line)
            if self._pattern:
                for match in self._pattern.finditer(line):
                    try:
                        if (score := score_in(match)) is not None:
                            self.readings.append((self._updates(), score))
                    except ValueError as error:
                        self.misread = self.misread or str(error)
