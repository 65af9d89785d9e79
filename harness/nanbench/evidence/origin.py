"""A traced origin as plain data, and matching a value that arrived from untraced code to one that was exported."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

Phase = Literal["env", "data", "forward", "backward", "optimizer"]
Cause = Literal["computed", "constant", "entered", "found"]
"""
computed: an operation made the value from finite inputs, or made NaN from a deliberate infinity.
constant: the code wrote it, or left memory uninitialised.
entered: it came from something that cannot be traced, such as pandas or a file.
found: it was already there when a traced operation first read it, so its origin is not established.
"""
FoundBy = Literal["trace", "second_run", "redo", "warning", "recurrence"]
"""
trace: the only run was being traced when the value was born.
second_run: the command was run again under the tracer.
redo: the failing code was run again inside the process, and failed alike on the same values.
warning: the value was followed from numpy's warning, and the failing code, run again, failed on it.
recurrence: the failing code was run again inside the process, and failed alike on other values.
"""


PHASES = {
    "env": "in the environment",
    "data": "while preparing data",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer step",
}


NO_ORIGIN_OF_A_REFUSAL = "Nothing was non-finite, so there is no origin."
HABITUAL = 3
"""A line that has exported this many values, with no harm for long after, is taken to do so as a habit."""


@dataclass
class Excerpt:
    file: str
    line: int
    function: str
    first_line: int
    lines: list[str]

    @property
    def text(self) -> str:
        index = self.line - self.first_line
        return self.lines[index].strip() if 0 <= index < len(self.lines) else ""


@dataclass
class Operand:
    name: str
    dtype: str
    shape: list[int]
    value: str | None
    """The element that went into the offending one, where the operation works element by element."""
    low: str | None = None
    high: str | None = None
    nonfinite: int = 0


@dataclass
class PathStep:
    """One operation on the way from the origin to the harm."""

    op: str
    file: str
    line: int
    code: str
    phase: Phase
    update: int
    value: str
    inferred: bool = False
    """Reached through code that is not traced, and matched by the kind and shape of the value."""


@dataclass
class Origin:
    """The operation that made the first non-finite value that went on to do harm, with its line and inputs."""

    op: str
    file: str
    line: int
    phase: Phase
    cause: Cause = "computed"
    value: str = "nan"
    update: int = 0
    clock: float = 0.0
    detail: str = ""
    dtype: str = ""
    shape: list[int] = field(default_factory=list)
    element: list[int] = field(default_factory=list)
    count: int = 1
    inputs: list[Operand] = field(default_factory=list)
    user: Excerpt | None = None
    library: Excerpt | None = None
    mask: Excerpt | None = None
    """Where the deliberate infinity that this operation turned into NaN was written."""
    stack: list[str] = field(default_factory=list)
    path: list[PathStep] = field(default_factory=list)
    derivative_op: str = ""
    """The operator within `op`'s derivative that made the value from `inputs`, if it was born in backward."""
    expression: str = ""
    """The part of the user's line that ran the operation, where Python can tell."""
    operand: str = ""
    """The part of that expression whose value the operation could not take."""

    @property
    def is_inside_torch(self) -> bool:
        """Whether torch's own Python code ran the operation."""
        return self.library is not None and is_torchs_source(self.library.file)

    @property
    def has_a_lone_element(self) -> bool:
        """Whether one of the operation's inputs was an array of one element."""
        return any(set(each.shape) == {1} for each in self.inputs)

    @property
    def is_birth(self) -> bool:
        """Whether the value was seen to be made here, and not only to arrive."""
        return self.cause in ("computed", "constant")

    @property
    def code(self) -> str:
        """The text of the line that `file` and `line` name."""
        excerpts = filter(None, (self.user, self.library))
        return next((e.text for e in excerpts if (e.file, e.line) == (self.file, self.line)), "")

    @property
    def places(self) -> list[tuple[str, int]]:
        """The file and line of the origin, and then of each of its callers."""
        callers = filter(None, (re.match(r"(.*):(\d+) in ", each) for each in self.stack))
        return [(self.file, self.line), *((found[1], int(found[2])) for found in callers)]

    @property
    def innermost_place(self) -> tuple[str, int]:
        """The file and line of the innermost call, which is a library's if the user's line only led to it."""
        return self.places[:2][-1]

    @property
    def bare_code(self) -> str:
        """The text of that line without its comment, which is no evidence of anything."""
        return self.code.partition("#")[0].rstrip()

    def __str__(self) -> str:
        value = "NaN" if self.value == "nan" else self.value
        where = f"{self.file}:{self.line}, {PHASES[self.phase]}"
        if self.cause == "entered":
            return f"{value} entered from code that cannot be traced at {where}"
        if self.cause == "constant":
            return f"{value} was written as a constant or left uninitialised at {where}"
        return f"{self.op} made {value} at {where}"


@dataclass(frozen=True)
class Sighting:
    """A place where a search saw the non-finite value made, or saw it arrive from code that was not traced."""

    origin: Origin
    found_by: FoundBy | None = None
    """How the value was shown to have done the harm, or None if it was not."""


def possible_sources(arrival: Origin, exports: Iterable[Origin], before: float) -> list[Origin]:
    """Returns the exports that could have become this value, the oldest first. NaN never turns into an infinity."""
    fitting = (each for each in exports if each.clock <= before and (arrival.value == "nan" or each.value != "nan"))
    return sorted(fitting, key=lambda export: export.clock)


def continued(source: Origin, arrival: Origin, how: str) -> Origin:
    """Returns the source, with a path that goes on from where the value arrived."""
    where = arrival.file, arrival.line, arrival.code, arrival.phase
    step = PathStep(how, *where, arrival.update, arrival.value, inferred=True)
    return replace(source, path=[*source.path, step, *arrival.path])


def is_torchs_source(file: str) -> bool:
    """Whether a file, as the evidence names it, is part of torch."""
    return file.startswith("torch/")
