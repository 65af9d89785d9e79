"""The format of diagnosis.json. docs/results-format.md describes it."""

from __future__ import annotations

from typing import Literal

from nanbench.evidence.causes import EarlyWarning, RootCause
from nanbench.evidence.edits import Edit
from nanbench.evidence.observation import HarmKind
from nanbench.evidence.operations import Fault
from nanbench.evidence.origin import FoundBy, Origin
from nanbench.results.base import Record
from nanbench.results.records import Count, ErrorRecord

Health = Literal["failed", "healthy", "inconclusive"]
StoredNumber = float | Literal["nan", "inf", "-inf"] | None


class HarmRecord(Record):
    kind: HarmKind
    update: Count
    process: str
    rank: Count | None = None
    tensors: list[str]


class UpdateRecord(Record):
    update: Count
    loss: StoredNumber
    gradient_norm: StoredNumber
    weight_norm: StoredNumber


class RemedyRecord(Record):
    fault: Fault | None
    advice: str
    scenarios: list[str]


class Diagnosis(Record):
    format: Literal[1] = 1
    running: bool = False
    """The diagnosis has not ended, and the verdict is that of the run so far."""
    verdict: Health
    summary: str
    root_cause: RootCause | None = None
    edits: list[Edit] = []
    """The candidate edits, the likeliest cure first."""
    origin: Origin | None = None
    found_by: FoundBy | None = None
    why_no_origin: str = ""
    suspects: list[Origin] = []
    """Births that were seen but not shown to have done the harm, where there is no origin."""
    next_command: str = ""
    """The command that would trace the run from before the value's birth, where there is no origin."""
    saved: list[str] = []
    """The names of the files beside the diagnosis that hold the last good state and the operation's inputs."""
    kept: list[str] = []
    """The paths of the copies of good checkpoints that the poisoned run went on to replace or delete."""
    resume_from: str | None = None
    """The path of the newest of the script's own checkpoints from before things began to go wrong."""
    resume_update: Count | None = None
    drift_began: Count | None = None
    """The last update at which a value that drifted towards the harm was seen to be normal."""
    harm: HarmRecord | None = None
    remedy: RemedyRecord | None = None
    exception: ErrorRecord | None = None
    warnings: list[EarlyWarning] = []
    notes: list[str] = []
    detections: dict[str, Count] = {}
    """The update at which each detector first fired in the process that was harmed."""
    detection_order: list[str] = []
    recent_updates: list[UpdateRecord] = []
    gradient_norms: list[tuple[Count, float]] = []
    weight_norms: list[tuple[Count, float]] = []
    updates: Count = 0
    updates_to_harm: Count | None = None
    """About how many updates all the processes had taken at the harm."""
    scaler_skips: Count = 0
    command: list[str]
    options: list[str] = []
    """The options given to `diagnose` that change how the command is run, other than the seed."""
    seed: Count
    folder: str = ""
    """The folder in which the command was run."""
    made: list[str] = []
    """The files and folders there that a failed run made, as paths from that folder."""
    runs: Count = 1
    replay: Literal["matched", "diverged", "untraceable"] | None = None
    exit_code: int | None = None
    """The script's exit code. None when nanbench stopped the script, or it has not ended."""
    interrupted: bool = False
    libraries: dict[str, str] = {}
