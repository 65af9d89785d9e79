"""The private folder through which `diagnose` instructs the script's processes and hears from them."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import struct
import time
from dataclasses import replace
from pathlib import Path
from typing import IO

from nanbench.evidence.observation import Observation
from nanbench.evidence.plans import RunPlan
from nanbench.evidence.runs import ProcessReport, SearchReport
from nanbench.probe.steps.progress import Progress

HARMED, DIVERGED, TRACING = "harmed", "diverged", "tracing"
NEWS = "news"
"""The flag that says that a report or a search holds something that `diagnose` has not yet told the user."""
STOPPING = "stopping"
"""The flag that says, under --stop, that a process has been harmed, and so all that train are to stop."""
WAITING = "waiting"
"""The flag of a process that waits to be stopped, having no search to make or no way to report on one."""
ON_CUDA, WITH_OPTIMIZER, HAS_TRAINED = "cuda", "optimizer", "trained"
"""The flags that say of a trial's first update that it was on CUDA, had an optimizer, and took place."""

_POISONED = "poisoned"
_SECONDS_BETWEEN_LOOKS = 0.01
_EPISODE = struct.Struct("qd")


def partial_file(out: Path, name: str, search: str) -> Path:
    """Returns where a search of this name writes one of the saved files. `diagnose` gives the right one its name."""
    return out / f".{name}.{search}.partial"


def append_report(file: IO[bytes], report: SearchReport) -> None:
    file.write(pickle.dumps(report, protocol=4))


class SharedFolder:
    """Holds the plan, each process's latest report, and flags. Files are replaced whole, so no lock is needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.memory = folder / "memory"
        """A link to a folder in memory. Statuses, searches and flags are there, to get past a full disk."""
        self.progress = self.memory / "progress"
        """The file in which the processes of a trial share its `Progress`."""
        self._searches: dict[Path, tuple[int, SearchReport]] = {}
        """How far each has been read, since they are asked for many times a second, perhaps all night."""
        self._learner: Progress | None = None
        self._next_look = 0.0

    def write_plan(self, plan: RunPlan) -> None:
        self._write("plan", plan)

    def read_plan(self) -> RunPlan:
        plan: RunPlan = pickle.loads((self.folder / "plan").read_bytes())
        return plan

    def claim(self, name: str) -> str:
        """Returns a name that no other process has, for one that was started in a way that did not give it one."""
        for attempt in itertools.count(1):
            unique = name if attempt == 1 else f"{name}#{attempt}"
            try:
                (self.folder / f"{unique}.claim").touch(exist_ok=False)
            except FileExistsError:
                continue
            except OSError:  # the disk is full
                return f"{name}#{os.getpid()}"
            return unique
        raise AssertionError

    def write_report(self, report: ProcessReport) -> None:
        self._write(f"{report.observation.process}.report", report)

    def reports(self) -> list[ProcessReport]:
        """Returns each process's last report, brought up to date from its status."""
        reports = {file.stem: pickle.loads(file.read_bytes()) for file in self.folder.glob("*.report")}
        for name, status in self.statuses().items():
            if not (name in reports or status.updates or status.write_error):
                continue
            report = reports.setdefault(name, ProcessReport(Observation(name)))
            if status.updates > report.observation.own_updates or status.write_error:
                report.observation = replace(report.observation, own_updates=status.updates, is_closed=False)
            if status.write_error:
                note = f"What was seen could not be saved in the temporary folder: {os.strerror(status.write_error)}."
                report.observation = replace(report.observation, is_blind=True, notes=[*report.observation.notes, note])
        return [reports[name] for name in sorted(reports, key=lambda name: (len(name), name))]

    def status_of(self, process: str) -> Path:
        """Returns the file in which a process shares its own count of updates."""
        return self.memory / f"{process}.status"

    def statuses(self) -> dict[str, Progress]:
        return Progress.read_all(self.memory, ".status")

    def updates(self, process: str = "") -> int:
        """Returns the updates that this process has finished, or if it has none, the most that any one has."""
        counts = {name: status.updates for name, status in self.statuses().items()}
        return counts.get(process) or max(counts.values(), default=0)

    def updates_of_the_learner(self) -> int:
        """Returns the count of the process that had the most updates when one was first found. It is quick."""
        if self._learner is None and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            with contextlib.suppress(OSError):  # this process has outlived the diagnosis
                name, status = max(self.statuses().items(), key=lambda item: item[1].updates, default=("", Progress()))
                self._learner = Progress.join(self.status_of(name)) if status.updates else None
        return self._learner.updates if self._learner else 0

    def open_search(self, name: str) -> IO[bytes]:
        """Open the file that a process appends its search's reports to. Behind the fence it could not replace one."""
        return (self.memory / f"{name}.search").open("ab", buffering=0)

    def searches(self) -> list[SearchReport]:
        """Returns the last whole report of each search, the oldest harm's first."""
        for path in self.memory.glob("*.search"):
            read, _ = self._searches.get(path, (0, None))
            with path.open("rb") as file, contextlib.suppress(EOFError, pickle.UnpicklingError):
                file.seek(read)
                while report := pickle.load(file):
                    self._searches[path] = file.tell(), report
        return sorted((report for _, report in self._searches.values()), key=lambda search: search.harm_clock)

    def record_episode(self, update: int, total_reward: float) -> None:
        with contextlib.suppress(OSError), (self.memory / "episodes").open("ab", buffering=0) as file:
            file.write(_EPISODE.pack(update, total_reward))

    def episodes(self) -> list[tuple[int, float]]:
        """Returns a trial's finished updates at the end of each episode, with the episode's return."""
        file = self.memory / "episodes"
        return list(_EPISODE.iter_unpack(file.read_bytes())) if file.exists() else []

    def is_first_to(self, task: str) -> bool:
        return self.claim(f"task {task}") == f"task {task}"

    def give_up(self, task: str) -> None:
        """Let another process, or this one, be the first to do the task again."""
        with contextlib.suppress(OSError):
            (self.folder / f"task {task}.claim").unlink()

    def mark_poisoned(self, process: str, since: float | None) -> None:
        """Record since when this process has been poisoned, or that it no longer is."""
        with contextlib.suppress(OSError):
            mark = self.memory / f"{process}.poisoned"
            mark.unlink(missing_ok=True)
            if since is not None:
                mark.symlink_to(repr(since))  # a link is made whole or not at all
                self.raise_flag(_POISONED)

    def poisoned_since(self) -> float | None:
        """Returns the earliest clock since which any process has been poisoned."""
        clocks = []
        if self.has_flag(_POISONED):
            for mark in self.memory.glob("*.poisoned"):
                with contextlib.suppress(OSError):  # that process has just recovered
                    clocks.append(float(mark.readlink().name))
        return min(clocks, default=None)

    def mark_stopped(self) -> None:
        """Record that this process has begun to end in answer to --stop."""
        self.raise_flag(f"{os.getpid()}.stopped")

    def stopped_processes(self) -> list[int]:
        return [int(mark.stem) for mark in self.memory.glob("*.stopped")]

    def raise_flag(self, flag: str) -> None:
        with contextlib.suppress(OSError):  # this process has outlived the diagnosis
            (self.memory / flag).touch()

    def take_flag(self, flag: str) -> bool:
        """Lower the flag. Returns whether it was raised."""
        if is_raised := self.has_flag(flag):
            (self.memory / flag).unlink()
        return is_raised

    def has_flag(self, flag: str) -> bool:
        return (self.memory / flag).exists()

    def _write(self, name: str, content: object) -> None:
        partial = self.folder / f"{name}.{os.getpid()}.partial"
        partial.write_bytes(pickle.dumps(content, protocol=4))
        partial.replace(self.folder / name)
