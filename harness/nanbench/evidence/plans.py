"""What the processes of a run are told to do, as plain data."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path

from nanbench.evidence.observation import Harm
from nanbench.evidence.precedent import Precedent


@dataclass
class TracePlan:
    """When one process is to be traced, and what it knows of the first run if it is repeating that."""

    trace_from: int = 0
    """The number of updates that the process finishes before tracing starts."""
    landmarks: dict[int, float] = field(default_factory=dict)
    check_anomaly: bool = False
    waits_for_an_update: bool = False
    """Whether tracing waits for a step, which shows the thread that trains. Only one thread can be traced."""
    harm: Harm | None = None
    """The harm of the first run. Some kinds are known only when a run ends, and a replay must stop at them."""
    follows_learner: bool = False
    """Whether the process takes no updates of its own, and so starts tracing when one that trains does."""
    recovers_before: int = 0
    """The first run recovered from any harm before this update of its own, so such harm is let pass."""


@dataclass
class ReplayPlan:
    """How a whole run is to be repeated."""

    processes: dict[str, TracePlan]
    """The plan of each process that took updates or was harmed."""
    traced_from: int
    """The first traced update."""
    is_exact: bool
    """Whether the replay must match the first run update for update. Several learners may race, and then cannot."""

    def plan_of(self, process: str) -> TracePlan:
        """Returns a process's plan. One that took no updates in the first run follows those that did."""
        return self.processes.get(process) or TracePlan(
            follows_learner=any(each.trace_from for each in self.processes.values())
        )


@dataclass(frozen=True)
class TrialPlan:
    """What a run is to do as a trial of a command."""

    is_baseline: bool = False
    """Whether any harm ends the trial, and has its origin sought."""
    seed_shift: int = 0
    grad_clip: float | None = None
    lr_factor: float = 1.0
    skip_bad_updates: bool = False
    precedent: Precedent | None = None
    aftermath: int = 0
    """How many updates it goes on for after the one that poisoned it."""


@dataclass(frozen=True)
class Waits:
    """The seconds that nanbench gives each thing that may never end. docs/diagnose.md says how to set them."""

    search: float = 20.0
    """The search inside a harmed process, which also gets a share of the run's length."""
    grace: float = 10.0
    """A command that has been told to stop, before it is made to."""
    leftovers: float = 10.0
    """The processes that outlive their command."""
    standstill: float = 60.0
    """A contained run that does nothing but try again what it is refused."""
    notify: float = 5.0
    """One call of the --notify command."""


@dataclass
class RunPlan:
    """What every process of one run is to do."""

    seed: int
    out: Path
    """The diagnosis's folder."""
    replay: ReplayPlan | None = None
    otherwise: TracePlan | None = None
    """The plan of every process, in a run that is traced and is no replay."""
    seeds: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """The seeds that each process chose in the first run."""
    stops: bool = False
    """Whether the user's own run is to end at its first harm."""
    trial: TrialPlan | None = None
    copied: tuple[Path, Path] | None = None
    """The user's working folder, and the private copy of it in which the run is."""
    waits: Waits = Waits()
    working_folder: Path = field(default_factory=Path.cwd)
    began: float = field(default_factory=time.time)

    @property
    def is_the_users_own(self) -> bool:
        """Whether the user asked for this run. If not, it is a trial or a second run, which nanbench may end."""
        return not (self.replay or self.trial or self.copied)
