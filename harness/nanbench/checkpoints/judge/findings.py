"""What an inspection returns."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Kind(StrEnum):
    """The kinds of finding, in order of severity."""

    POISONED = "poisoned"
    FROZEN = "frozen"
    LARGE = "large"
    UNREAD = "unread"
    NOTE = "note"


@dataclass(frozen=True)
class CheckpointFinding:
    kind: Kind
    name: str
    detail: str
    parameter: str | None = None
    """For optimizer state, the weight that it belongs to, where that can be established."""
    nan: int = 0
    posinf: int = 0
    neginf: int = 0
    largest: float | None = None
    """The largest finite magnitude."""

    @property
    def poisons(self) -> bool:
        return self.kind is Kind.POISONED or (self.kind is Kind.FROZEN and self.posinf > 0)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    format: str
    tensors: int
    values: int
    holds_model: bool
    """False for a file of nothing but data, such as a replay buffer."""
    findings: tuple[CheckpointFinding, ...]
    names_weights: bool = True
    """Whether any array is known to be a weight, optimizer state or a normaliser, and not merely taken for one."""
    weights: int = 0
    """How many of its values are known to be weights."""

    @property
    def size_as_a_model(self) -> tuple[int, int]:
        """What picks the model from the files of one save, among which an optimizer's state is often the largest."""
        return self.weights, self.values

    @property
    def poisoned(self) -> bool:
        return any(finding.poisons for finding in self.findings)

    @property
    def verdict(self) -> str:
        kinds = {finding.kind for finding in self.findings}
        if self.poisoned:
            return "poisoned"
        if Kind.UNREAD in kinds:
            return "partly read"
        return "suspect" if kinds & {Kind.FROZEN, Kind.LARGE} else "clean"
