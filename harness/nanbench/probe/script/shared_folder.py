"""The private folder through which `diagnose` instructs the script's processes and hears from them."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path

from nanbench.probe.data.observation import Observation, Replay, ReplayPlan
from nanbench.probe.script.status import read_statuses

HARMED, DIVERGED, TRACING = "harmed", "diverged", "tracing"


@dataclass
class RunPlan:
    """What every process of one run is to do."""

    seed: int
    replay: ReplayPlan | None = None
    otherwise: Replay | None = None
    """For a process that `replay` does not name."""
    seeds: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """By process, the seeds that the first run chose."""


@dataclass
class ProcessReport:
    """All that one process has to say so far."""

    observation: Observation
    seeds: dict[str, list[int]] = field(default_factory=dict)
    typed: list[str] = field(default_factory=list)
    """Answers to input()."""
    versions: dict[str, str] = field(default_factory=dict)


class SharedFolder:
    """Holds the plan, each process's latest report, and flags. Files are replaced whole, so no lock is needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.statuses = folder / "statuses"
        """A link to the folder of the processes' live statuses."""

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
        for name, status in read_statuses(self.statuses).items():
            report = reports.setdefault(name, ProcessReport(Observation(name)))
            if status.updates > report.observation.own_updates or status.write_error:
                report.observation = replace(report.observation, own_updates=status.updates, is_closed=False)
            if status.write_error:
                note = f"What was seen could not be saved in the temporary folder: {os.strerror(status.write_error)}."
                report.observation = replace(report.observation, is_blind=True, notes=[*report.observation.notes, note])
        return [reports[name] for name in sorted(reports, key=lambda name: (len(name), name))]

    def raise_flag(self, flag: str) -> None:
        with contextlib.suppress(OSError):  # the disk is full, or this process has outlived the diagnosis
            (self.folder / flag).touch()

    def has_flag(self, flag: str) -> bool:
        return (self.folder / flag).exists()

    def _write(self, name: str, content: object) -> None:
        partial = self.folder / f"{name}.{os.getpid()}.partial"
        partial.write_bytes(pickle.dumps(content, protocol=4))
        partial.replace(self.folder / name)
