"""The private folder through which `diagnose` instructs the script's processes and hears from them."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import pickle
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from nanbench.probe.data.flow import Flow
from nanbench.probe.data.observation import Observation, Replay, ReplayPlan
from nanbench.probe.data.origin import FoundBy, Origin
from nanbench.probe.introspect.load import unloaded_time
from nanbench.probe.script.status import read_statuses

HARMED, DIVERGED, TRACING = "harmed", "diverged", "tracing"
WARNED = "warned"
"""A report holds an early warning that `diagnose` has not yet shown."""
WAITING = "waiting"
"""A process that has no search to make, or cannot report on it, is waiting to be stopped."""
ON_CUDA, WITH_OPTIMIZER, HAS_TRAINED = "cuda", "optimizer", "trained"
"""A trial's first update raises each that is true of it, the last of them always."""
LAST_GOOD, INPUTS = "last_good.pt", "inputs.pt"
"""The files that are saved beside a diagnosis."""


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
    keeps_going: bool = False
    trial: TrialPlan | None = None
    copied: tuple[Path, Path] | None = None
    """The user's working folder, and the private copy of it in which the run is."""


def partial_file(out: Path, name: str, process: str) -> Path:
    """Returns where a process writes one of the saved files. `diagnose` gives the right one its name."""
    return out / f".{name}.{process}.partial"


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


@dataclass
class SearchReport:
    """How far a harmed process has come with saving its state and finding the origin."""

    process: str
    pid: int
    is_rank: bool
    seconds_to_harm: float
    """Without the time that it spent waiting for a core."""
    seconds_to_start: float
    """The part of that before its first update had finished."""
    is_stopping: bool = False
    """It will not go back to the script, and waits to be killed when it is done."""
    thread: int | None = None
    deadline: float = math.inf
    """The `unloaded_time` of that thread after which it is taken to have hung."""
    has_saved: bool = False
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

    def updates(self) -> int:
        """Returns the most updates that any one process has finished."""
        return max((status.updates for status in read_statuses(self.memory).values()), default=0)

    def open_search(self, process: str) -> IO[bytes]:
        """Open the file that a process appends its search's reports to. Behind the fence it could not replace one."""
        return (self.memory / f"{process}.search").open("ab", buffering=0)

    def searches(self) -> list[SearchReport]:
        """Returns each harmed process's last whole report of its search."""
        latest = {}
        for path in sorted(self.memory.glob("*.search")):
            with path.open("rb") as file, contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    latest[path] = pickle.load(file)
        return list(latest.values())

    def record_episode(self, update: int, total_reward: float) -> None:
        with contextlib.suppress(OSError), (self.memory / "episodes").open("ab", buffering=0) as file:
            file.write(_EPISODE.pack(update, total_reward))

    def episodes(self) -> list[tuple[int, float]]:
        """Returns a trial's finished updates at the end of each episode, with the episode's return."""
        file = self.memory / "episodes"
        return list(_EPISODE.iter_unpack(file.read_bytes())) if file.exists() else []

    def is_first_to(self, task: str) -> bool:
        return self.claim(f"task {task}") == f"task {task}"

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
