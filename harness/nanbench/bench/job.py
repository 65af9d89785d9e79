"""The messages between the planner and a trial's process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nanbench.evidence.plans import ReplayPlan
from nanbench.evidence.precedent import Precedent
from nanbench.evidence.runs import SearchReport
from nanbench.evidence.trial import TrialReport
from nanbench.plugin.command import Command
from nanbench.process.patches import Patch
from nanbench.process.permissions import Permissions, Refusal
from nanbench.process.reads import FileStates
from nanbench.results.records import Device


@dataclass(frozen=True)
class DiagnosedRun:
    """What trial 0 needs in order to repeat a run that was diagnosed."""

    seed: int = 0
    """The seed of whatever the script leaves unseeded. A trial's own is added to it."""
    made: frozenset[Path] = frozenset()
    """The files and folders that the run made, which the trials do not get."""


@dataclass(frozen=True)
class CommandJob:
    """All that it takes to run one variant of a command, so that the scenario need not be imported."""

    config: Command
    folder: Path
    code_digests: Mapping[Path, str]
    """The digests of the folder's code when the run was planned."""
    patch: Patch | None
    chooses_its_device: bool
    """The job's `device` is then only what the command was seen to choose, and every GPU is left visible."""
    permissions: Permissions
    is_short_start: bool = False
    """Stop at the first update, or at the first score if there is a pattern for one."""
    diagnosed: DiagnosedRun = field(default_factory=DiagnosedRun)
    is_pinned: bool = False
    """Whether any of the scenario's variants pins a package, so that `python` must be nanbench's own in them all."""
    aftermath: int = 0
    """How many updates a poisoned baseline goes on for."""


@dataclass(frozen=True)
class Job:
    """One execution of a scenario's training function or command."""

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
    command: CommandJob | None = None
    precedent: Precedent | None = None
    """How the baseline failed, for a variant to follow."""

    @property
    def needs_a_gpu(self) -> bool:
        return self.device == "cuda" and not (self.command and self.command.chooses_its_device)


@dataclass
class CommandReport(TrialReport):
    """What one run of a command produced."""

    steps: int = 0
    """The steps of the command's Gymnasium environments."""
    spent_budget: int | None = None
    """The budget, if it got that far. A script may end sooner, and that is no fault."""
    searches: list[SearchReport] = field(default_factory=list)
    """A baseline's searches for the origin, which are made inside the harmed processes."""
    versions: dict[str, str] = field(default_factory=dict)
    is_on_cuda: bool = False
    was_cut_short: bool = False
    """Whether the run is a short start that was stopped while it was still training."""
    last_line: str = ""
    refusals: list[Refusal] = field(default_factory=list)
    """What the command was kept from doing, and went on without."""
    files_read: FileStates | None = None
    """The files that it read besides the folder's own, or None if that cannot be known."""
    has_episodes: bool = False
    """Whether its readings are the returns of episodes, and were not printed."""
    likely_score: str = ""
    """A pattern for what looks like a reward in its output, if it had no score."""

    @property
    def env_steps(self) -> int:
        return self.steps


@dataclass(frozen=True)
class Aborted:
    status: Literal["error", "timeout", "skipped"]
    reason: str
    log: str = ""
    server_died: bool = False
    """The process that starts trials died under it, which says nothing about the trial."""
    place: str = ""
    """The line of the scenario's own code that raised, as FILE:LINE."""


JobResult = TrialReport | Aborted
