"""The results format. docs/results-format.md describes it, and what a change to it requires."""

from __future__ import annotations

import hashlib
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, JsonValue, model_validator

from nanbench.evidence.causes import RootCause
from nanbench.evidence.observation import Crash
from nanbench.evidence.origin import Excerpt, Origin
from nanbench.evidence.precedent import HeadroomForecast, Precedent, Runaway
from nanbench.plugin.terms import BASELINE, Remedy, Role
from nanbench.results.base import Record

FORMAT = 1
OWN_SOURCE = "nanbench-source"
"""Listed as a library whose version is a digest, because nanbench's code can change while its version does not."""
Status = Literal["failed", "contained", "survived", "error", "timeout", "skipped"]
Verdict = Literal["inconclusive", "delays", "no_effect", "masks", "cures", "stalls", "prevents"]
Device = Literal["cpu", "cuda"]
Tool = Literal["traceback", "numpy_warning", "detect_anomaly"]
Place = tuple[str, int]
"""A file and a line."""
Count = Annotated[int, Field(ge=0, le=2**63 - 1)]
TrialKey = tuple[str, str, str, int]


class Environment(Record):
    python: str
    platform: str
    cpu: str
    cores: int
    gpu: str | None
    libraries: dict[str, str]

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python and of the libraries."""
        return {"python": self.python, **self.libraries}

    @property
    def id(self) -> str:
        return hashlib.sha256(self.as_json().encode()).hexdigest()[:8]


class TimeToNan(Record):
    updates: Count
    env_steps: Count
    seconds: float


class ReplayRecord(Record):
    outcome: Literal["matched", "diverged", "untraceable", "failed"]
    traced_from: Count
    """The first update that was traced."""
    note: str = ""


class ErrorRecord(Record):
    type: str
    message: str
    traceback: str = ""
    reason: str = ""
    """Why a non-finite value is, or is not, taken to have caused it."""
    place: str = ""
    """The innermost line of the scenario's or script's own code, as FILE:LINE."""

    @classmethod
    def of(cls, crash: Crash, is_whole: bool = False) -> ErrorRecord:
        """Returns a crash's record. `is_whole` keeps all of the traceback, for an error that somebody has to mend."""
        traceback = crash.whole_traceback if is_whole else crash.traceback
        return cls(type=crash.type, message=crash.message, traceback=traceback, reason=crash.reason, place=crash.place)


class ScoreRecord(Record):
    """The mean scores of the first, best and last tenth of a trial's readings, up to any failure."""

    readings: Count
    first: float
    best: float
    last: float
    margin: float
    """How far below `best` a score still counts as no worse."""


class FollowedRecord(Record):
    """What a variant's trial showed of the value and the operation by which the baseline failed."""

    runaway: Runaway | None = None
    values: list[tuple[Count, float]] = []
    """The runaway value at each update where it was sampled. There are none if its statement was never run."""
    dtype: str = ""
    is_an_exponential: bool = False
    """Whether the value comes of exp() here, and so can reach 0 only by underflow."""
    headroom: HeadroomForecast | None = None
    """It stands in for `values` if there are none."""
    remade_at: Count | None = None
    """The update in which the operation was seen to make its bad value again."""
    met_the_case: bool = False
    """Whether the trial came to the baseline's failure with the same inputs or the same random numbers."""


class TrialRecord(Record):
    """One scenario, variant, device and seed: how it ended, what fired when, and where the value was born."""

    scenario: str
    variant: str
    device: Device
    seed: Count
    status: Status
    score: float | None = None
    scores: ScoreRecord | None = None
    """A summary of the trial's scores, kept for a command, and in a scenario with no `learned_score`."""
    time_to_nan: TimeToNan | None = None
    refused: bool = False
    """Whether the trial failed on a finite value that a distribution or sampler rejected, and so has no origin."""
    detections: dict[str, Count | None] = {}
    """The update at which each detector fired, in order, then None for each that was run and did not fire."""
    detection_order: list[str] = []
    """The order of firing, for JSON tools that reorder an object's keys. Version 0.1.0 did not write it."""
    root_cause: RootCause | None = None
    origin: Origin | None = None
    replay: ReplayRecord | None = None
    reason: str | None = None
    """Why the trial is unusable, if it is."""
    exception: ErrorRecord | None = None
    messages: dict[str, str] = {}
    numpy_warning: str = ""
    """numpy's first warning in its own words. The one in `messages` also names the line."""
    named_lines: dict[Tool, list[Place]] = {}
    """The lines that each other tool gave for a failed baseline, the nearest first. One that was not run is absent."""
    updates: Count = 0
    env_steps: Count = 0
    seconds: float = 0.0
    held_back_updates: Count = 0
    """The updates that a guard kept from backward() or from their step."""
    bad_gradient_updates: Count = 0
    gradient_pattern: dict[str, float | Literal["nan", "inf"]] = {}
    hazard_peak: float | None = None
    passed_hazard_limit: bool = False
    curves: dict[str, list[tuple[Count, float]]] = {}
    facts: dict[str, JsonValue] = {}
    weights_digest: str | None = None
    machine: str = ""
    precedent: Precedent | None = None
    """What a failed baseline gives its variants to follow."""
    followed: FollowedRecord | None = None
    bad_score_at: Count | None = None
    """The update at which the score turned non-finite."""
    has_moved: bool | None = None
    """Whether any step changed the weights, if that is known."""
    learning_rates: list[float] = []
    likely_score: str = ""
    """A pattern for what looks like a reward in a command's output, if the trial had no score."""

    @model_validator(mode="after")
    def _failures_have_a_time(self) -> TrialRecord:
        if self.status == "failed" and self.time_to_nan is None:
            raise ValueError("a failed trial needs a time_to_nan")
        return self

    @property
    def key(self) -> TrialKey:
        return self.scenario, self.variant, self.device, self.seed

    @property
    def usable(self) -> bool:
        return self.status in ("failed", "contained", "survived")

    @property
    def failed_at(self) -> int | None:
        return self.time_to_nan.updates if self.status == "failed" and self.time_to_nan else None

    def fired_before(self, first: str, second: str) -> bool:
        """Whether `first` fired, and sooner than `second` did if that fired at all."""
        fired = self.detection_order or [name for name, update in self.detections.items() if update is not None]
        return first in fired and second not in fired[: fired.index(first)]


class VariantRecord(Record):
    name: str
    role: Role
    summary: str
    changes: dict[str, str]
    remedy: Remedy | None = None
    hazard_is_harmless: bool = False
    patch: str = ""
    """The text of the patch that the variant applies to a command's files."""
    options: list[str] | None = None
    """The options of `verify` that ask for the variant."""
    candidate: Count | None = None
    """The variant's place among a diagnosis's candidate edits, from 1."""
    how_to_apply: str = ""
    """The command that applies the variant or trains with it, under `verify --from`."""

    def acts_like(self, other: VariantRecord) -> bool:
        return (self.changes, self.patch) == (other.changes, other.patch)


class CommandRecord(Record):
    """How the trials of a scenario that is a command were run."""

    line: str
    budget: Count | None
    """The budget that was asked for. With None, the trials ran to the script's own end."""
    score_pattern: str
    shifts_seeds: bool
    is_verification: bool
    """Whether the command was typed for `verify`, and so is no plugin."""


class HazardRecord(Record):
    name: str
    limit: float
    alarm: float
    log_scale: bool


class UpstreamRecord(Record):
    confirmed: str
    ours: str
    links: dict[str, str] = {}


class ClaimRecord(Record):
    statement: str
    result: Literal["confirmed", "refuted", "not_testable"]
    evidence: str
    is_broken: bool = False
    """Whether the claim's test raised an error, which `evidence` gives."""


class ExhibitRecord(Record):
    title: str
    caption: str
    columns: list[str]
    rows: list[list[str]]
    is_broken: bool = False
    """Whether making the rows or the answer raised an error, which `caption` gives."""
    answer: str = ""


class Findings(Record):
    """What the scenario's own code made of one device's trials. Stored, so that reports need no plugin."""

    trials: Count
    claims: list[ClaimRecord]
    exhibits: list[ExhibitRecord]


class MarkedStatement(Record):
    excerpt: Excerpt
    last_line: Count
    code: str
    """The statement, without the comment that marks it."""
    note: str
    """The rest of that comment."""

    def holds(self, file: str, line: int) -> bool:
        return file == self.excerpt.file and self.excerpt.line <= line <= self.last_line


class AnswerKey(Record):
    """The statements that a scenario marks or names as its fault, and as the change that its first fix makes."""

    faults: list[MarkedStatement] = []
    fixes: list[MarkedStatement] = []

    def is_a_fault(self, file: str, line: int) -> bool:
        return any(each.holds(file, line) for each in self.faults)


class ScenarioRecord(Record):
    name: str
    title: str
    symptom: str
    source_digest: str
    config: dict[str, str]
    budget: Annotated[Count, Field(ge=1)]
    """The updates in a trial. For a command, which may end by itself, this is the length of the longest trial."""
    variants: list[VariantRecord]
    learned_score: float | None
    random_score: float | None = None
    score_name: str
    hazard: HazardRecord | None
    detectors: dict[str, str]
    own_detectors: list[str] = []
    """The detectors that the scenario fires itself, which may take the name of one of nanbench's."""
    source: str
    reconstruction: bool
    differences: list[str]
    speedups: list[str]
    libraries: dict[str, str]
    findings: dict[Device, Findings] = {}
    source_url: str = ""
    answer_key: AnswerKey = Field(default_factory=AnswerKey)
    options: list[str] = []
    """The options of `reproduce` that find this scenario and set its config."""
    core: bool = False
    """Whether it is one of the core scenarios. Version 0.1.0, which had no others, did not write it."""
    developed_against: bool = False
    """Whether nanbench was developed against the scenario. Versions up to 0.2.0 did not write it."""
    upstream: UpstreamRecord | None = None
    command: CommandRecord | None = None

    @property
    def is_verification(self) -> bool:
        return self.command is not None and self.command.is_verification

    @property
    def packages(self) -> list[str]:
        """The releases that the baseline of a command is pinned to."""
        return list(filter(None, self.config.get("packages", "").split(","))) if self.command else []

    @property
    def has_candidates(self) -> bool:
        return any(each.candidate is not None for each in self.variants)

    @property
    def own_fix(self) -> VariantRecord | None:
        """The first fix that the scenario lists. `verify` has none, since the order of its fixes means nothing."""
        return next((each for each in self.variants if each.role == "fix" and not self.is_verification), None)

    def differences_from(self, other: ScenarioRecord) -> list[str]:
        """Returns what keeps this scenario's trials from standing in for those of `other`, which is the newer."""
        what = "the working folder's files" if self.is_verification else "scenario source"
        changes = [f"{what} changed"] if self.source_digest != other.source_digest else []
        return changes + changed_values(self.config, other.config) + changed_values(self.libraries, other.libraries)


def changed_values(old: dict[str, str], new: dict[str, str]) -> list[str]:
    changed = (key for key in {**old, **new} if old.get(key) != new.get(key))
    return [f"{key} {old.get(key, 'absent') or 'empty'} -> {new.get(key, 'absent') or 'empty'}" for key in changed]


class VerdictRecord(Record):
    scenario: str
    variant: str
    device: Device
    verdict: Verdict


class Results(Record):
    format: Literal[1] = 1
    started: AwareDatetime | None = None
    """When the first command began. Versions up to 0.2.0 did not write it."""
    environment: Environment
    machines: dict[str, Environment] = {}
    """Every environment that ran a trial, by the trial's `machine`."""
    commands: list[str] = []
    unavailable: dict[str, str] = {}
    """Scenarios that were asked for and could not be loaded, with the reason."""
    scenarios: list[ScenarioRecord]
    trials: list[TrialRecord]
    verdicts: list[VerdictRecord] = []
    """The verdicts that were given. They stand for as long as their scenario gets no other trial on that device."""

    @model_validator(mode="after")
    def _trials_are_described(self) -> Results:
        known = {(scenario.name, variant.name) for scenario in self.scenarios for variant in scenario.variants}
        for scenario in self.scenarios:
            if (scenario.name, BASELINE) not in known:
                raise ValueError(f"scenario {scenario.name} has no baseline")
        keys = set()
        for trial in self.trials:
            if (trial.scenario, trial.variant) not in known:
                raise ValueError(f"a trial names the undescribed variant {trial.scenario}/{trial.variant}")
            if trial.key in keys:
                raise ValueError(f"the trial {'/'.join(map(str, trial.key))} appears twice")
            keys.add(trial.key)
        return self

    @property
    def is_verification(self) -> bool:
        """Whether the results hold only what `verify` ran, where no device was chosen and so none was left out."""
        return bool(self.scenarios) and all(scenario.is_verification for scenario in self.scenarios)

    def with_trials(self, trials: list[TrialRecord]) -> Results:
        """Returns these results with other trials, and without the verdicts of any study that those change."""
        before, after = ({trial.key: trial for trial in each} for each in (self.trials, trials))
        changed = {(key[0], key[2]) for key in before | after if before.get(key) != after.get(key)}
        verdicts = [each for each in self.verdicts if (each.scenario, each.device) not in changed]
        return self.model_copy(update={"trials": trials, "verdicts": verdicts})

    def with_measured_budgets(self) -> Results:
        """Returns these results with each command's budget set to the length of its longest trial."""
        scenarios = []
        for scenario in self.scenarios:
            if scenario.command:
                own = (trial for trial in self.trials if trial.scenario == scenario.name and trial.usable)
                longest = max([1, *(max(trial.updates, trial.failed_at or 0) for trial in own)])
                scenario = scenario.model_copy(update={"budget": min(longest, scenario.command.budget or longest)})
            scenarios.append(scenario)
        return self.model_copy(update={"scenarios": scenarios})
