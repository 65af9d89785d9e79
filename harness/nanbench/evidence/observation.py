"""What a watched process saw, as plain data."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from typing import Literal

from nanbench.evidence.causes import EarlyWarning
from nanbench.evidence.flow import Flow, Limit
from nanbench.evidence.origin import Excerpt, Origin
from nanbench.evidence.precedent import Followed

HarmKind = Literal[
    "gradients",
    "weights",
    "optimizer_state",
    "crash",
    "stopped",
    "skipped",
    "normaliser",
    "refused",
    "zeroed",
    "device_assert",
    "other_weights",
]
Recovery = Literal["rewritten", "restored", "replaced"]
"""
rewritten: the script made the gradients finite before their step, so no weight was spoiled.
restored: the spoiled weights became finite again, and training went on.
replaced: the script left the harmed weights behind, and trained others.
"""
_HARMS = {
    "gradients": "an optimizer step was given non-finite gradients",
    "weights": "weights became non-finite",
    "optimizer_state": "optimizer state became non-finite, so its weights can no longer move",
    "crash": "a non-finite value stopped the run",
    "stopped": "the run stopped on non-finite gradients",
    "skipped": "non-finite gradients began, and every step from then on was skipped, so learning stopped",
    "normaliser": "a normaliser had become non-finite for good, which wipes out whatever it scales",
    "refused": "a value was refused as out of range, though nothing was non-finite",
    "zeroed": "a division by infinity made every gradient 0, and they stayed so, so learning stopped",
    "device_assert": "a GPU kernel failed an assertion, after which nothing on the device could be read",
    "other_weights": "weights that no optimizer holds had become non-finite",
}
_HARMS_BEHIND_A_GUARD = {
    "stopped": "the guard at {} met a non-finite value, and the run gave up",
    "skipped": "the guard at {} met a non-finite value, and held back every update from then on, so learning stopped",
}

POISONING = ("gradients", "weights", "optimizer_state")
"""The kinds of harm that a step does, which are those that a run can be seen to recover from."""
SAMPLED = ("normaliser", "other_weights")
"""The kinds of harm that are found by reading variables now and then, and so are dated only roughly."""
CURVE_POINTS = 80
FEWEST_SKIPS = 32
"""Skipping this many updates to the end of a run is harm. It is more halvings than GradScaler needs."""


@dataclass
class Moment:
    update: int
    env_steps: int
    seconds: float
    clock: float
    """Wall-clock time, which orders moments within an update and across processes."""

    @property
    def order(self) -> tuple[int, float]:
        return self.update, self.clock


@dataclass
class Harm:
    """The first point at which a non-finite value had a consequence."""

    kind: HarmKind
    moment: Moment
    own_update: int
    """The update in progress, counted in this process alone."""
    rollout_start: int
    """This process's finished updates when the rollout that fed the harm began."""
    tensors: list[str] = field(default_factory=list)
    origin: Origin | None = None
    is_confirmed: bool = True
    """Whether the harm is certain. A failed GPU assertion is not, nor an infinity that was not seen to divide."""
    is_rewritten: bool = False
    """Whether the script made the gradients finite before their step. Such harm does not stand."""
    is_examined: bool = True
    """Whether the state is saved and the origin sought, which is not done for many harms in quick succession."""
    guard: str = ""
    """The FILE:LINE of the `if` or `try` that kept the value from an update, if one did."""

    def __str__(self) -> str:
        names = ", ".join(self.tensors[:3]) + (f" and {len(self.tensors) - 3} more" if len(self.tensors) > 3 else "")
        when = "By" if self.kind in SAMPLED else "At"
        what = _HARMS_BEHIND_A_GUARD[self.kind].format(self.guard) if self.guard else _HARMS[self.kind]
        return f"{when} update {self.moment.update:,}, {what}{f' ({names})' if names else ''}"


@dataclass(eq=False)
class Incident:
    """A harm from which the run has recovered. It also counts those after it that were not examined."""

    harm: Harm
    excerpt: Excerpt | None
    """The user's line that was running at the harm."""
    recovery: Recovery
    count: int = 1
    lost_updates: int = 0
    detections: dict[str, Moment] = field(default_factory=dict)
    flow: Flow | None = field(default=None, repr=False)
    """What had been measured by the harm. Only the first few incidents keep it."""

    @property
    def had_spoiled_weights(self) -> bool:
        return self.harm.kind in POISONING and not self.harm.is_rewritten


@dataclass
class Alarm:
    """A measured value that is heading for its limit, with all that had been measured by then."""

    update: int
    forecast: int
    """About the update at which the value will reach its limit."""
    limit: Limit
    flow: Flow = field(repr=False)
    quantity: int
    """The value's position in `flow.quantities`."""


@dataclass
class Crash:
    type: str
    message: str
    traceback: str
    numerical: bool
    reason: str = ""
    """Why a non-finite value is, or is not, taken to have caused it."""
    thread: str | None = None
    """The thread that the exception ended, unless that is the main one."""
    is_task: bool = False
    """Whether the exception ended a task in a pool, whose outcome the script never fetched."""
    clock: float = field(default_factory=time.time)
    is_refusal: bool = False
    """Whether a distribution, a sampler or a conversion refused a finite value, such as a negative std."""
    place: str = ""
    """The innermost line of the user's own code that was running, as FILE:LINE."""
    whole_traceback: str = ""
    """The traceback as Python prints it, with the exceptions that led to this one."""
    speaks_of_a_value: bool = False
    """Whether the message speaks of NaN or infinity, though none was found to have caused it."""
    places: list[tuple[str, int]] = field(default_factory=list)
    """The traceback's files and lines, the innermost first, without those of torch, numpy and Python."""

    @property
    def is_harm(self) -> bool:
        return self.numerical or self.is_refusal

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}"

    @property
    def first_line(self) -> str:
        return self.text.partition("\n")[0].rstrip(".: ")

    @property
    def on_one_line(self) -> str:
        return " ".join(self.text.split())


@dataclass
class UpdateRow:
    update: int
    loss: float | None
    gradient_norm: float | None
    weight_norm: float | None


@dataclass
class Curve:
    """The peaks of a series in ever wider buckets, so that its size is bounded."""

    points: list[tuple[int, float]] = field(default_factory=list)
    width: int = 1

    def add(self, update: int, value: float) -> None:
        if not math.isfinite(value):
            return
        if self.points and self.points[-1][0] // self.width == update // self.width:
            if value >= self.points[-1][1]:
                self.points[-1] = (update, value)
            return
        self.points.append((update, value))
        if len(self.points) > CURVE_POINTS:
            finer, self.points = self.points, []
            self.width *= 2
            for point in finer:
                self.add(*point)


@dataclass
class Observation:
    """What one process saw, as plain data that can be pickled and whose size is bounded.

    The process's `Ledger` writes it while the run goes on, and `judge` reads those of all a run's processes.
    `nanbench.watch()` yields it, so its fields are public: add to them, but change none.
    """

    process: str = "main"
    own_updates: int = 0
    env_steps: int = 0
    rollout_start: int = 0
    detections: dict[str, Moment] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    """What a detector said when it first fired, for those that say anything."""
    harm: Harm | None = None
    crash: Crash | None = None
    bad_gradient_updates: int = 0
    skipped_updates: int = 0
    scaler_skips: int = 0
    skips_in_a_row: int = 0
    gradient_pattern: dict[str, float] = field(default_factory=dict)
    """Each parameter's gradient norm at the first update where one was not finite."""
    hazard_peak: float | None = None
    curves: dict[str, Curve] = field(default_factory=dict)
    recent: list[UpdateRow] = field(default_factory=list)
    """The updates leading up to the harm, or to the end."""
    landmarks: dict[int, float] = field(default_factory=dict)
    """Weight norms at a thinning series of updates, for telling whether a replay is the same run."""
    trains_in_a_thread: bool = False
    diverged_at: int | None = None
    exported: list[Origin] = field(default_factory=list)
    """Traced values that left this process, or may have."""
    notes: list[str] = field(default_factory=list)
    is_blind: bool = False
    numpy_warning: str = ""
    """numpy's first warning, in its own words."""
    rank: int | None = None
    """The process's rank in torch.distributed, if it trained as part of a process group."""
    is_closed: bool = False
    """Whether the process was watched to its end. One that is killed leaves its observation open."""
    running_threads: list[str] = field(default_factory=list)
    """Threads that had trained and were still running at that end."""
    warned: list[Origin] = field(default_factory=list)
    """numpy's first warning from each of the latest lines to give one."""
    anomaly_places: list[tuple[str, int]] = field(default_factory=list)
    """The lines of the forward call that `detect_anomaly` gave in a replay, as a crash's `places` are."""
    clean_until: int | None = None
    """The finished updates when all the arrays that were non-finite at the harm had last been seen finite."""
    warnings: list[EarlyWarning] = field(default_factory=list)
    flow: Flow | None = field(default=None, repr=False, compare=False)
    """The measured values, which are kept once there is harm or a non-finite value has left the process."""
    unwatched: str = ""
    """A sentence on training that nanbench does not support, and so left alone."""
    incidents: list[Incident] = field(default_factory=list)
    """The harms from which the run has recovered, which `harm` no longer shows."""
    relapse: str = ""
    """A sentence on why the run has failed although it recovered from `harm`, if it has."""
    newest_began: float = 0.0
    """The clock at which the latest weights to be trained well took their first step, if the run may recover."""

    alarms: list[Alarm] = field(default_factory=list, repr=False)
    """The values that were forecast to give out. `analysis/` words each as a warning."""
    versions: dict[str, str] = field(default_factory=dict)
    """The versions of Python, torch and numpy in a script's process."""
    reported_at: float = 0.0
    """The clock at which a script's process last wrote this observation."""
    swallowed: list[str] = field(default_factory=list, repr=False)
    """The tracebacks of the exceptions that nanbench caught in this process, for the debug log."""
    held_back: dict[str, int] = field(default_factory=dict)
    """How many of the skipped updates each guard has held back, by its FILE:LINE."""
    first_held_back: Moment | None = None
    harm_if_it_ends: Harm | None = field(default=None, repr=False)
    """The harm that only the end of the run can show, for a process that may end without telling Python."""
    learning_rates: list[float] = field(default_factory=list)
    """The rate with which each group of parameters was given to its optimizer, for the first few."""
    has_moved: bool | None = None
    """Whether a step has changed the weights' norm. It is None until some optimizer's has been read twice."""
    followed: Followed | None = field(default=None, repr=False)
    """What a variant's trial saw of the way in which the baseline failed."""

    def withdraw_harm(self) -> None:
        """Forget the harm that stands, with the detections that were part of it."""
        self.harm, self.flow, self.gradient_pattern = None, None, {}
        self.detections = {name: at for name, at in self.detections.items() if name not in ("loss", *POISONING)}

    def fail_after_all(self, incident: Incident, why: str) -> None:
        """Make an incident's harm the one that stands."""
        self.harm, self.flow, self.relapse = incident.harm, incident.flow or self.flow, why
        self.detections = self.detections | incident.detections
