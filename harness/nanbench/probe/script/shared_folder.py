"""The private folder through which `diagnose` instructs the script's processes and hears from them."""

from __future__ import annotations

import itertools
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path

from nanbench.probe.data.observation import Observation, Replay, ReplayPlan


@dataclass
class RunPlan:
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
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write_plan(self, run_plan: RunPlan) -> None:
        self._write("plan", run_plan)

    def read_plan(self) -> RunPlan:
        run_plan: RunPlan = pickle.loads((self.folder / "plan").read_bytes())
        return run_plan

    def claim(self, name: str) -> str:
        """A name of its own for a process that was started in a way that did not give it one."""
        for attempt in itertools.count(1):
            unique = name if attempt == 1 else f"{name}#{attempt}"
            try:
                (self.folder / f"{unique}.claim").touch(exist_ok=False)
            except FileExistsError:
                continue
            return unique
        raise AssertionError

    def write_report(self, report: ProcessReport) -> None:
        self._write(f"{report.observation.process}.report", report)

    def reports(self) -> list[ProcessReport]:
        files = sorted(self.folder.glob("*.report"), key=lambda file: (len(file.name), file.name))
        return [pickle.loads(file.read_bytes()) for file in files]

    def raise_flag(self, flag: str) -> None:
        (self.folder / flag).touch()

    def has_flag(self, flag: str) -> bool:
        return (self.folder / flag).exists()

    def _write(self, name: str, content: object) -> None:
        partial = self.folder / f"{name}.{os.getpid()}.partial"
        partial.write_bytes(pickle.dumps(content, protocol=4))
        partial.replace(self.folder / name)


HARMED, DIVERGED, TRACING = "harmed", "diverged", "tracing"
