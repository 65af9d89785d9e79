"""A root cause and an early warning, as plain data that is stored with results."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from nanbench.evidence.operations import Fault, Mechanism
from nanbench.evidence.origin import Excerpt

MOST_CANDIDATES = 2


@dataclass
class Link:
    """One value on the way from the root cause to the origin."""

    file: str
    line: int
    name: str
    code: str
    early: float | None = None
    """The value's most extreme finite element, on the side that went wrong, when it was first measured."""
    early_update: int | None = None
    end: float | None = None
    """The most extreme element on that side when the value was last measured."""
    end_update: int | None = None
    held: Literal["nan", "inf"] | None = None
    """What the value held at the end, if not all of it was finite."""


@dataclass
class History:
    """How one value grew or fell over a run."""

    name: str
    points: list[tuple[int, float]]
    """The update of each sample, with the most extreme finite element on the side that went wrong."""


@dataclass
class Setting:
    """A value that the user has set, and where."""

    name: str
    value: str
    source: str
    """A flag or an override as it was typed, without its value, or else file:line."""

    @property
    def is_a_flag(self) -> bool:
        return self.source == self.name

    def __str__(self) -> str:
        if not self.is_a_flag:
            return f"{self.name} = {self.value}"
        return f"{self.name} {self.value}".strip() if self.name.startswith("-") else f"{self.name}={self.value}"


@dataclass
class Candidate:
    """Another line that the evidence fits."""

    file: str
    line: int
    code: str
    reason: str
    setting: Setting | None = None
    is_close: bool = True
    """Whether the evidence for it is nearly as good as for the root cause."""


@dataclass
class RootCause:
    """The line that a person would edit, with the measurements that lead to it."""

    file: str
    line: int
    code: str
    fault: Fault | None
    name: str
    """The user's expression for the value that went wrong, if one is known."""
    explanation: str
    edit: str
    """A sentence of advice on what to change there."""
    chain: list[Link] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    """The next best lines, in order."""
    excerpt: Excerpt | None = None
    history: History | None = None
    """The samples of the value that drifted, if one did."""
    setting: Setting | None = None
    """The setting to change, if the root is one. For a flag, `file` and `line` are where its value is used."""
    users_line: Excerpt | None = None
    """The user's line that leads to this one, if this is a library's."""
    mechanism: Mechanism | None = None

    @property
    def other_lines(self) -> list[Candidate]:
        """The candidates, less the user's line that is shown beside a library's."""
        users = (self.users_line.file, self.users_line.line) if self.users_line else None
        return [each for each in self.candidates if (each.file, each.line) != users or each.setting]

    @property
    def is_in_doubt(self) -> bool:
        return any(each.is_close for each in self.other_lines)


@dataclass
class Illustration:
    """What an installed scenario shows."""

    scenario: str
    fault: Fault
    mechanism: Mechanism | None

    def shows(self, cause: RootCause) -> bool:
        return self.fault == cause.fault and self.mechanism in (None, cause.mechanism)


@dataclass
class EarlyWarning:
    """Something that has not failed a run, and may."""

    kind: Literal["headroom", "comparison", "hidden", "skipping", "recovered"]
    update: int
    file: str
    line: int
    name: str
    message: str
    forecast: int | None = None
    """About the update at which the value will reach its limit."""
    excerpt: Excerpt | None = None
    history: History | None = None
    root_cause: RootCause | None = None
    """The line to change and its edit, where the samples give them."""
    incidents: int | None = None
    """How often the run has recovered from a value that came from this line, or was seen to hide one."""

    @property
    def key(self) -> tuple[str, str, int]:
        """What the warning has in common with a repetition of it, by another process or later in the run."""
        return self.kind, self.file, self.line
