"""What the processes of one run report, and a whole run, as plain data."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import Observation
from nanbench.evidence.origin import Sighting

LAST_GOOD, INPUTS = "last_good.pt", "inputs.pt"
"""The files that are saved beside a diagnosis."""
KEPT = "kept"
"""The folder beside a diagnosis for good checkpoints that a poisoned run went on to replace."""


@dataclass(frozen=True)
class SavedCheckpoint:
    """One of the script's own checkpoints, and when the script wrote it."""

    path: str
    update: int
    """The updates that were finished by then, which is 0 for a file from before the run."""
    clock: float
    is_kept: bool = False
    """Whether the file is nanbench's copy of one that the script has replaced or deleted since."""


@dataclass
class ProcessReport:
    """All that one process has to say so far. Only its observation is evidence, and the rest is never stored."""

    observation: Observation
    seeds: dict[str, list[int]] = field(default_factory=dict)
    typed: list[str] = field(default_factory=list)
    """The answers that input() was given."""
    inputs: dict[float, bytes] = field(default_factory=dict)
    """The inputs of each exported value's operation as an .npz file, by the value's clock."""
    checkpoints: dict[str, SavedCheckpoint] = field(default_factory=dict)
    """The latest files that the process has written which look like checkpoints, by their paths."""


@dataclass
class SearchReport:
    """How far a harmed process has come with saving its state and looking for the origin, and what it has seen."""

    name: str
    """The name of the process with a number, since a process that recovers can be harmed again."""
    process: str
    harm_clock: float
    pid: int
    """The process that searches, which may be a forked copy of the harmed one."""
    is_rank: bool
    seconds_to_harm: float
    """The time until the harm, without any that was spent waiting for a core."""
    seconds_to_start: float
    """The part of `seconds_to_harm` before the first update had finished."""
    is_held: bool = False
    """Whether the process will never go back to the script, and waits to be killed when it is done."""
    is_in_a_copy: bool = False
    thread: int | None = None
    deadline: float = math.inf
    """The `unloaded_time` of that thread after which the search is taken to have hung."""
    has_last_good: bool = False
    was_redone: bool = False
    is_done: bool = False
    sightings: list[Sighting] = field(default_factory=list)
    inputs_of: float | None = None
    """The clock of the origin whose inputs have been saved."""
    flow: Flow | None = None
    """The process's flow, with what was measured in the code that was run again."""
    notes: list[str] = field(default_factory=list)
    swallowed: list[str] = field(default_factory=list)

    @property
    def is_under_way(self) -> bool:
        """Whether the search has begun, and not ended. Until it begins, it has no deadline."""
        return not self.is_done and self.deadline < math.inf

    @property
    def best_sighting(self) -> Sighting | None:
        """The last sighting that was shown to have done the harm. A search adds one only if it beats the others."""
        return next((each for each in reversed(self.sightings) if each.found_by), None)


@dataclass(frozen=True)
class Leftover:
    """A process that has outlived its command."""

    pid: int
    description: str
    has_trained: bool
    may_train: bool
    """Whether the process is a Python, or nothing has trained yet and it may be about to start one."""


@dataclass(frozen=True)
class Run:
    """What was seen of one run of a command or a scenario, in all its processes."""

    observations: list[Observation]
    searches: list[SearchReport] = field(default_factory=list)
    exit_code: int | None = None
    """The command's exit code, or None if nanbench stopped it or it has not ended."""
    leftovers: list[Leftover] = field(default_factory=list)
    """The processes that were still running when nanbench stopped waiting."""
    was_interrupted: bool = False
    is_running: bool = False

    @property
    def searches_of_the_harm(self) -> list[SearchReport]:
        """The searches, without those of harm that the run has recovered from."""
        standing = {(each.process, each.harm.moment.clock) for each in self.observations if each.harm}
        return [search for search in self.searches if (search.process, search.harm_clock) in standing]


@dataclass(frozen=True)
class Replay:
    """One attempt to run a harmed run again under the tracer."""

    traced_from: int
    """The first traced update."""
    is_whole: bool
    """Whether every process was traced from its start."""
    is_exact: bool
    """Whether the run had to match the first update for update."""
    run: Run | None = None
    failure: str = ""
    """A sentence on why the run was not started, or was cut short."""
    refused: str = ""
    """A sentence on what containment kept the run from doing."""
