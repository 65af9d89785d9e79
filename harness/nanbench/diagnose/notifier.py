"""Running the user's `--notify` command."""

from __future__ import annotations

import contextlib
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_LONGEST_COMPLAINT = 300


class Notifier:
    """Gives each message to a shell command, in order, and on a thread of its own.

    A command that takes more than a few seconds is left to finish by itself, so that it holds up nothing.
    """

    def __init__(self, command: str | None, announce: Callable[[str], None], seconds_for_one: float) -> None:
        self._command, self._announce, self._seconds_for_one = command, announce, seconds_for_one
        self._queue = ThreadPoolExecutor(1)
        self._deadline = math.inf
        self._has_failed = False
        self._slow: list[subprocess.Popen[bytes]] = []

    def send(self, message: str) -> None:
        if self._command:
            self._queue.submit(self._run, self._command, message)

    def flush(self) -> None:
        """Start every command that is still to come, and wait a few seconds for them in all."""
        self._deadline = time.monotonic() + self._seconds_for_one
        self._queue.submit(lambda: None).result()
        self._deadline = math.inf

    def _run(self, command: str, message: str) -> None:
        try:
            # Files, because a pipe could fill, and one of nanbench's own would be held open by a slow command.
            with tempfile.TemporaryFile() as given, tempfile.TemporaryFile("w+", errors="replace") as said:
                given.write(f"{message}\n".encode(errors="backslashreplace"))
                given.seek(0)
                # In a session of its own, so that Ctrl-C does not cut a message short.
                process = subprocess.Popen(
                    command, shell=True, stdin=given, stdout=said, stderr=said, start_new_session=True
                )
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(min(self._seconds_for_one, max(0.0, self._deadline - time.monotonic())))
                self._slow = [each for each in (*self._slow, process) if each.poll() is None]
                if process.returncode:
                    said.seek(0)
                    self._complain(f"exited with {process.returncode}. {said.read(_LONGEST_COMPLAINT).strip()}")
        except OSError as error:
            self._complain(f"could not be started: {error.strerror}.")

    def _complain(self, how: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._announce(f"The --notify command {how}".strip())
