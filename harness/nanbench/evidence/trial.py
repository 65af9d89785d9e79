"""What goes into one run of a training function, and what comes out. Plain data, free of torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nanbench.evidence.observation import Observation
from nanbench.evidence.plans import ReplayPlan
from nanbench.evidence.precedent import Precedent


@dataclass(frozen=True)
class Setup:
    seed: int
    device: str
    budget: int
    aftermath: int
    hazard_alarm: float | None
    detectors: frozenset[str]
    user_root: Path
    scratch: Path
    own_detectors: frozenset[str] = frozenset()
    """The names among `detectors` that the scenario declares, and fires itself."""
    watched: bool = True
    audit_devices: bool = False
    plan: ReplayPlan | None = None
    """How to trace the run, if it is a replay."""
    precedent: Precedent | None = None


@dataclass
class TrialReport:
    """What one run of a training function produced, in all its processes."""

    observations: list[Observation] = field(default_factory=list)
    updates: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    score: float | None = None
    readings: list[tuple[int, float]] = field(default_factory=list)
    """The scores in training, finite or not, each with the updates that had finished."""
    has_final_score: bool = False
    facts: dict[str, Any] = field(default_factory=dict)
    weights_digest: str | None = None
    """A digest of the weights, or None if one is not finite, because all-NaN weights look alike."""
    device_was_read: bool = False
    device_faults: list[str] = field(default_factory=list)

    @property
    def env_steps(self) -> int:
        return sum(observation.env_steps for observation in self.observations)

    def absorb(self, worker: TrialReport) -> None:
        self.observations += worker.observations
        self.cpu_seconds += worker.cpu_seconds
        self.score = self.score if worker.score is None else worker.score
        self.readings += worker.readings
        self.has_final_score |= worker.has_final_score
        self.facts.update(worker.facts)
        self.device_was_read |= worker.device_was_read
        self.device_faults += worker.device_faults
