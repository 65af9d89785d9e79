"""Telling the user of each warning and harm while the script runs, and keeping the diagnosis current."""

from __future__ import annotations

import contextlib
import functools
import math
import shlex
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nanbench.diagnose.notifier import Notifier
from nanbench.diagnose.options import Options
from nanbench.evidence.runs import Replay
from nanbench.evidence.swallowed import Swallow, note_swallowed
from nanbench.files import REPORT_FILE
from nanbench.process.script_run import ScriptRun

if TYPE_CHECKING:
    from nanbench.diagnose.output_folder import OutputFolder
    from nanbench.results.diagnosis import Diagnosis

_SECONDS_BETWEEN_REFRESHES, _SHARE_OF_TIME = 30.0, 0.02
_SECONDS_FOR_A_RECOVERY = 5.0
"""A run that has recovered once is given this long to do so again, before the user hears of its next harm."""
_GOES_ON = (
    "The script is left to run to its own end. If it is still going, it may yet recover, and Ctrl-C still gets you "
    "the answer."
)


class News:
    """Writes the diagnosis and says what is new in it. While the script runs, a thread of its own does that."""

    def __init__(self, options: Options, folder: Path, announce: Callable[[str], None]) -> None:
        self._options, self._path, self._announce = options, folder, announce
        self.began = time.time()
        self._notifier = Notifier(options.notify, announce, options.waits.notify)
        self._told: set[object] = set()
        self._harms_seen: dict[int, float] = {}
        """The time at which each harm was first seen to stand, by the harm's update."""
        self._has_news, self._has_ended = threading.Event(), False
        self._next_refresh = math.inf

    @functools.cached_property
    def _folder(self) -> OutputFolder:
        from nanbench.diagnose.output_folder import OutputFolder  # it takes a while, which the script need not wait

        return OutputFolder(self._path, self._options, self.began, self._announce)

    @contextlib.contextmanager
    def following(self, read: Callable[[], ScriptRun]) -> Iterator[None]:
        """Follow the first run until the context ends. `read` gives what it has shown so far."""
        thread = threading.Thread(target=self._follow, args=(read,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._has_ended = True
            self._has_news.set()
            thread.join()

    def hear_of_a_change(self) -> None:
        self._has_news.set()

    def write(self, first: ScriptRun, replays: Sequence[Replay], is_running: bool) -> Diagnosis:
        """Write the diagnosis and its page, and tell of whatever the user has not yet heard."""
        diagnosis = self._folder.write_record(first, replays, is_running)
        messages = list(self._tell(diagnosis, first))
        if not (first.is_running and self._has_ended):  # or the last page is about to take its place
            self._folder.write_page(diagnosis)
        for message in messages:
            self._notify(message, diagnosis)
        return diagnosis

    def before_a_second_run(self, first: ScriptRun) -> None:
        """Write and send all that is known. That run may be interrupted, or wait all night for an answer."""
        summary = self.write(first, [], is_running=True).summary
        self._announce(f"{summary} Its origin is not known yet. What is known is in {self._path / REPORT_FILE}")
        # A command that began during a contained run would be taken for part of it, and be killed at its end.
        self._notifier.flush()

    def finish(self, first: ScriptRun, replays: Sequence[Replay]) -> Diagnosis:
        from nanbench.report.brief import answer

        diagnosis = self.write(first, replays, is_running=False)
        self._folder.remove_partial_files()
        ending = f"The diagnosis has ended, and its verdict is {diagnosis.verdict}."
        self._notify("\n".join([ending, *answer(diagnosis)]), diagnosis)
        self._notifier.flush()
        return diagnosis

    def _follow(self, read: Callable[[], ScriptRun]) -> None:
        with Swallow():  # it is tried again at the end, where a fault can be shown
            _ = self._folder
        while not self._has_ended:
            if self._has_news.wait(1.0) or time.monotonic() >= self._next_refresh:
                self._has_news.clear()
                if not self._has_ended:
                    self._refresh(read)

    def _refresh(self, read: Callable[[], ScriptRun]) -> None:
        began, cpu_seconds = time.monotonic(), time.thread_time()
        self._next_refresh = math.inf
        try:
            self.write(read(), [], is_running=True)
        except Exception as fault:
            note_swallowed()
            if self._is_new("fault"):
                self._announce(f"The diagnosis could not be brought up to date ({type(fault).__name__}: {fault}).")
        pause = max(_SECONDS_BETWEEN_REFRESHES, (time.thread_time() - cpu_seconds) / _SHARE_OF_TIME)
        self._next_refresh = min(self._next_refresh, began + pause)

    def _tell(self, diagnosis: Diagnosis, run: ScriptRun) -> Iterator[str]:
        """Print what is new, and yield those messages that are also for `--notify`."""
        from nanbench.report.brief import what_is_known

        # The line of a recovery may change for as long as its origin is being sought.
        is_searching = run.is_running and any(search.is_under_way for search in run.searches)
        for warning in diagnosis.warnings:
            if not (is_searching and warning.kind == "recovered") and self._is_new(warning.key):
                if run.is_running:
                    self._announce(f"Warning: {warning.message}")
                yield f"Warning: {warning.message}"
        if not (diagnosis.harm and self._has_lasted(update := diagnosis.harm.update, run)):
            return
        is_going_on = run.is_running and not self._has_ended
        lines = [text for subject, text in what_is_known(diagnosis) if self._is_new((update, subject))]
        if self._is_new(("harm", update)):
            lines.insert(0, diagnosis.summary)
            if is_going_on:
                lines.append("The run is being stopped." if self._options.stop else _GOES_ON)
            yield "\n".join(lines)
            lines.append(f"Report: {self._path / REPORT_FILE}")
        if lines and is_going_on:
            self._announce("\n".join(lines))

    def _has_lasted(self, update: int, run: ScriptRun) -> bool:
        seen_at = self._harms_seen.setdefault(update, time.monotonic())
        if len(self._harms_seen) == 1 or not run.is_running or time.monotonic() >= seen_at + _SECONDS_FOR_A_RECOVERY:
            return True
        self._next_refresh = seen_at + _SECONDS_FOR_A_RECOVERY
        return False

    def _is_new(self, subject: object) -> bool:
        is_new = subject not in self._told
        self._told.add(subject)
        return is_new

    def _notify(self, message: str, diagnosis: Diagnosis) -> None:
        where = f"Command: {shlex.join(diagnosis.command)}\nReport: {(self._path / REPORT_FILE).absolute()}"
        self._notifier.send(f"nanbench: {message}\n{where}")
