"""How a baseline's trial failed, in terms that let a variant's trial look for the same, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Literal

from nanbench.evidence.flow import Access, Line
from nanbench.evidence.operations import Use

_LEAST_LIKENESS = 0.6


@dataclass(frozen=True)
class KnownStatement:
    """A statement of the baseline's code. It is known by its function and text, since a patch moves lines."""

    file: str
    line: int
    function: str
    code: str

    @classmethod
    def of(cls, line: Line) -> KnownStatement:
        return cls(*line.place, line.excerpt.function, line.code)

    def shares_a_function_with(self, line: Line) -> bool:
        return (line.excerpt.file, line.excerpt.function) == (self.file, self.function)

    def likeness_of(self, line: Line) -> float:
        """Returns 1 for this very statement, less for one that may be an edit of it, and 0 for any other."""
        if not self.shares_a_function_with(line):
            return 0.0
        likeness = SequenceMatcher(None, self.code, line.code, autojunk=False).ratio()
        return likeness if likeness >= _LEAST_LIKENESS else 0.0


@dataclass(frozen=True)
class Runaway:
    """The value that drifted until the baseline failed. Of a chain of them, it is the nearest to the failure."""

    statement: KnownStatement
    name: str
    role: Access
    start: float
    limit: float
    """The value when the baseline failed. If it is above `start`, the highest element is meant, or else the lowest."""
    is_geometric: bool
    """Whether it moved by a steady factor, and not by a steady amount."""
    onset: int
    """The update by which it was clearly on its way."""
    has_any_sign: bool = False
    """Whether it exploded, which another run may do with the other sign. Its element furthest from 0 is then meant."""
    uses: list[Use] = field(default_factory=list)
    """What its statement does with it. An edit that changes this, as a clamp does, has changed its limit."""
    is_an_exponential: bool = False


@dataclass
class Precedent:
    """What a variant's trial is to follow."""

    runaway: Runaway | None = None
    operation: KnownStatement | None = None
    """The statement that made the bad value. There is none for a backward pass or a step, which detectors see."""
    op: str = ""
    value: Literal["nan", "inf"] = "nan"
    has_entered: bool = False
    """Whether the statement only received the value, from code that cannot be traced."""
    born_at: int = 0
    """The update in which the bad value was made, or 0 if that is known only for another seed."""
    inputs: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest element of each of its variables that had changed by then."""
    course: list[tuple[int, float]] = field(default_factory=list)
    """The gradient norms of the updates just before."""
    other_makers: list[str] = field(default_factory=list)
    """The text of each other statement that was seen to make a non-finite value, which a variant's may too."""

    def is_about(self, line: Line) -> bool:
        """Whether the line is in the function of the value or of the operation."""
        statements = filter(None, (self.runaway.statement if self.runaway else None, self.operation))
        return any(each.shares_a_function_with(line) for each in statements)


@dataclass(frozen=True)
class HeadroomForecast:
    """The latest forecast that the `headroom` detector made for a value near the precedent's."""

    name: str
    made_at: int
    update: int
    is_alarming: bool


@dataclass
class Followed:
    """What one process of a variant's trial saw of its precedent."""

    values: list[tuple[int, float]] = field(default_factory=list)
    """The runaway value at each update where it was sampled."""
    dtype: str = ""
    is_an_exponential: bool = False
    headroom: HeadroomForecast | None = None
    remade_at: int | None = None
    """The update in which the operation was seen to make its bad value again."""
    same_inputs: list[str] = field(default_factory=list)
    """The precedent's inputs that had the same extremes here, in the same update."""
    course: list[tuple[int, float]] = field(default_factory=list)
