"""The messages between the planner and a trial's process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from nanbench.probe.data.observation import ReplayPlan
from nanbench.probe.trial.messages import TrialReport
from nanbench.results.records import Device


@dataclass(frozen=True)
class Job:
    """One execution of a scenario's training function."""

    variant: str
    device: Device
    seed: int
    timeout: float
    settings: Mapping[str, Any] = field(default_factory=dict)
    gpu: str | None = None
    """The value of CUDA_VISIBLE_DEVICES for a CUDA job. None leaves it as it is."""
    watched: bool = True
    audit_devices: bool = False
    plan: ReplayPlan | None = None
    random_policy: bool = False
    """Measure the random policy instead of training."""


@dataclass(frozen=True)
class Aborted:
    status: Literal["error", "timeout", "skipped"]
    reason: str
    log: str = ""
    server_died: bool = False
    """The process that starts trials died under it, which says nothing about the trial."""


JobResult = TrialReport | Aborted
