"""The private folder through which `diagnose` instructs the script's processes and hears from them."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import pickle
import struct
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import Observation, Replay, ReplayPlan
from nanbench.evidence.origin import FoundBy, Origin
from nanbench.probe.introspect.load import unloaded_time
from nanbench.probe.steps.progress import read_statuses

HARMED, DIVERGED, TRACING = "harmed", "diverged", "tracing"
NEWS = "news"
"""A report or a search holds something that `diagnose` has not yet told the user."""
STOPPING = "stopping"
"""Under --stop, a process has been harmed, and so all that train are to stop."""
WAITING = "waiting"
"""A process that has no search to make, or cannot report on it, is waiting to be stopped."""
ON_CUDA, WITH_OPTIMIZER, HAS_TRAINED = "cuda", "optimizer", "trained"
"""A trial's first update raises each that is true of it, the last of them always."""
LAST_GOOD, INPUTS = "last_good.pt", "inputs.pt"
"""The files that are saved beside a diagnosis."""
KEPT = "kept"
"""The folder beside it for good checkpoints that a poisoned run went on to replace."""

_POISONED = "poisoned"
_EPISODE = struct.Struct("qd")


@dataclass(frozen=True)
class TrialPlan:
    """What a run is to do as a trial of a command."""

    is_baseline: bool = False
    """Any harm ends it, and its origin is sought."""
    seed_shift: int = 0
    grad_clip: float | None = None
    lr_factor: float = 1.0
    skip_bad_updates: bool = False


@dataclass
class RunPlan:
    """What every process of one run is to do."""

    seed: int
    out: Path
    """The diagnosis's folder."""
    replay: ReplayPlan | None = None
    otherwise: Replay | None = None
    """For a process that `replay` does not name."""
    seeds: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """By process, the seeds that the first run chose."""
    stops: bool = False
    """Whether the user's own run is to end at its first harm."""
    trial: TrialPlan | None = None
    copied: tuple[Path, Path] | None = None
    """The user's working folder, and the private copy of it in which the run is."""
    working_folder: Path = field(default_factory=Path.cwd)
    began: float = field(default_factory=time.time)

    @property
    def is_the_users_own(self) -> bool:
        """Whether it is the run that the user asked for, and no trial or second run, which nanbench may end."""
        return not (self.replay or self.trial or self.copied)


def partial_file(out: Path, name: str, search: str) -> Path:
    """Returns where a search of this name writes one of the saved files. `diagnose` gives the right one its name."""
    return out / f".{name}.{search}.partial"


@dataclass(frozen=True)
class SavedCheckpoint:
    """When the script wrote one of its own checkpoints."""

    update: int
    """The updates that were finished by then, which is 0 for a file from before the run."""
    clock: float
    is_kept: bool = False
    """It is nanbench's copy of a file that the script has replaced or deleted since."""


@dataclass
class ProcessReport:
    """All that one process has to say so far."""

    observation: Observation
    seeds: dict[str, list[int]] = field(default_factory=dict)
    typed: list[str] = field(default_factory=list)
    """Answers to input()."""
    versions: dict[str, str] = field(default_factory=dict)
    inputs: dict[float, bytes] = field(default_factory=dict)
    """By the clock of each exported value, its operation's inputs as an .npz file."""
    checkpoints: dict[str, SavedCheckpoint] = field(default_factory=dict)
    """By their paths, the latest files that it has written which look like checkpoints."""
    clock: float = 0.0
    """When it was written."""


@dataclass
class SearchReport:
    """How far a harmed process has come with saving its state and finding the origin."""

    name: str
    """That of its process, with a number, since one that recovers can be harmed again."""
    process: str
    harm_clock: float
    pid: int
    """Of the process that searches, which may be a forked copy of the harmed one."""
    is_rank: bool
    seconds_to_harm: float
    """Without the time that it spent waiting for a core."""
    seconds_to_start: float
    """The part of that before its first update had finished."""
    is_held: bool = False
    """It will not go back to the script, and waits to be killed when it is done."""
    is_in_a_copy: bool = False
    thread: int | None = None
    deadline: float = math.inf
    """The `unloaded_time` of that thread after which it is taken to have hung."""
    has_last_good: bool = False
    was_redone: bool = False
    is_done: bool = False
    origin: Origin | None = None
    found_by: FoundBy | None = None
    inputs_of: float | None = None
    """The clock of the origin whose inputs it has saved."""
    suspects: list[Origin] = field(default_factory=list)
    arrival: Origin | None = None
    """Where the failing code first read the value, if it was older than that code."""
    flow: Flow | None = None
    """With what was measured in the code that was run again."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_under_way(self) -> bool:
        """Whether it has begun, and not ended. Until then it has no deadline."""
        return not self.is_done and self.deadline < math.inf

    @property
    def is_overdue(self) -> bool:
        return unloaded_time(self.thread) > self.deadline


def append_report(file: IO[bytes], report: SearchReport) -> None:
    file.write(pickle.dumps(report, protocol=4))


class SharedFolder:
    """Holds the plan, each process's latest report, and flags. Files are replaced whole, so no lock is needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.memory = folder / "memory"
        """A link to a folder in memory. Statuses, searches and flags are there, to get past a full disk."""
        self.progress = self.memory / "progress"
        """In a trial, the file behind its `SharedProgress`."""
        self._searches: dict[Path, tuple[int, SearchReport]] = {}
        """How far each has been read, since they are asked for many times a second, perhaps all night."""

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
        for name, status in read_statuses(self.memory).items():
            report = reports.setdefault(name, ProcessReport(Observation(name)))
            if status.updates > report.observation.own_updates or status.write_error:
                report.observation = replace(report.observation, own_updates=status.updates, is_closed=False)
            if status.write_error:
                note = f"What was seen could not be saved in the temporary folder: {os.strerror(status.write_error)}."
                report.observation = replace(report.observation, is_blind=True, notes=[*report.observation.notes, note])
        return [reports[name] for name in sorted(reports, key=lambda name: (len(name), name))]

    def updates(self, process: str = "") -> int:
        """Returns the updates that this process has finished, or if it has none, the most that any one has."""
        counts = {name: status.updates for name, status in read_statuses(self.memory).items()}
        return counts.get(process) or max(counts.values(), default=0)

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
        for mark in self.memory.glob("*.poisoned") if self.has_flag(_POISONED) else ():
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
