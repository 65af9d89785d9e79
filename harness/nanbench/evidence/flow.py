"""How large a run's values were, statement by statement, and which was computed from which, as plain data."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from nanbench.evidence.operations import Use, operation_named
from nanbench.evidence.origin import Excerpt

DECADES_IN_A_UNIT = math.log10(math.e)
"""How many decades exp() grows by when its argument grows by 1."""
GRADIENT_NORM = "the gradient norm"
"""The name of the one quantity that is no expression in the source."""
_HIGHEST_MASK = -1e4
_STEPS_TO_AN_EXPONENT = 5
_OPERATOR = re.compile(r"[*/@]")
_MOST_PAST, _STRETCHES, _RECENT = 48, 32, 12
Access = Literal["read", "call", "write"]
ValueKind = Literal["value", "number", "parameter", "network", "table", "container"]
"""number: a Python or numpy scalar. network: the output of a module with weights. table: one of pandas'."""
Limit = Literal["overflow", "exponent", "zero", "one"]
"""How a value can give out: by its size, as the argument of exp(), by reaching 0, or by rounding to 1."""
_RECEIVES = frozenset({"load", "loads", "recv", "get", "get_nowait", "read_csv", "read_parquet", "read_pickle"})


class Format(NamedTuple):
    """The limits of a floating-point type."""

    largest: float
    smallest: float
    """The smallest number above 0."""
    step: float
    """The distance from 1 to the next number below it."""


FORMATS = {
    "float16": Format(65504.0, 2.0**-24, 2.0**-11),
    "bfloat16": Format(3.39e38, 2.0**-133, 2.0**-8),
    "float32": Format(3.4028235e38, 2.0**-149, 2.0**-24),
    "float64": Format(1.7976931348623157e308, 2.0**-1074, 2.0**-53),
}


class Magnitude(NamedTuple):
    """The extremes of a value's finite elements."""

    low: float
    high: float
    dtype: str
    size: int

    @property
    def peak(self) -> float:
        return max(self.high, -self.low)

    @property
    def extreme(self) -> float:
        """The element that is furthest from 0, with its sign."""
        return self.high if self.high >= -self.low else self.low

    @property
    def format(self) -> Format:
        return FORMATS.get(self.dtype, FORMATS["float64"])

    def merged(self, other: Magnitude) -> Magnitude:
        dtype = self.dtype if self.peak >= other.peak else other.dtype
        return Magnitude(min(self.low, other.low), max(self.high, other.high), dtype, max(self.size, other.size))


@dataclass(eq=False)
class Line:
    """A statement that was measured."""

    excerpt: Excerpt
    code: str
    """The whole statement, on one line, without comments."""
    last_line: int
    is_users: bool
    calls: frozenset[str]
    has_constant: bool
    """Whether the statement spells out an infinity or a NaN."""
    made_by: Line | None = None
    """The user's statement that makes the library's environment or wrapper to which this line belongs, if any."""

    @property
    def place(self) -> tuple[str, int]:
        return self.excerpt.file, self.excerpt.line

    def holds(self, file: str, line: int) -> bool:
        return file == self.excerpt.file and self.excerpt.line <= line <= self.last_line


@dataclass(eq=False)
class Quantity:
    """One value that a statement reads, gets from a call or writes, over all the runs of it that were measured."""

    line: Line
    name: str
    """The source text that gives the value."""
    role: Access
    uses: frozenset[Use]
    kind: ValueKind = "value"
    is_of_several: bool = False
    """Whether the value is the output of different modules at different times, as in a loop over layers."""
    has_gradient: bool = False
    early: Magnitude | None = None
    early_update: int = 0
    late: Magnitude | None = None
    late_update: int = 0
    held: set[str] = field(default_factory=set)
    """Which of "nan" and "inf" the value has been seen to hold."""
    readings: int = 0
    readings_with_nan: int = 0
    has_none: bool = False
    """Whether the value has been a list with None among its numbers."""
    sources: list[int] = field(default_factory=list)
    """The positions in `Flow.quantities` of the values that this one was computed from."""
    other_sources: list[int] = field(default_factory=list)
    """Fallback sources, inferred from the variables at the harm. They skip over calls, so `sources` come first."""
    simulated_by: Line | None = None
    """The statement that stepped the compiled simulator, if the value was taken from one."""
    sample: int = 0
    """The number of the latest sample that measured the value."""
    past: list[tuple[int, float, float]] = field(default_factory=list)
    """The update, lowest and highest element of the samples before `late`, thinned to a bounded number."""

    def remember(self) -> None:
        """Add `late` to `past`, before a new sample replaces it."""
        if self.late is None:
            return
        self.past.append((self.late_update, self.late.low, self.late.high))
        if len(self.past) > _MOST_PAST:
            # A width that only doubles keeps the same stretches, so that thinning again opens no gap.
            width = 2 ** (self.late_update // _STRETCHES).bit_length()
            firsts = {each[0] // width: each for each in reversed(self.past[:-_RECENT])}
            self.past[:-_RECENT] = sorted(firsts.values())

    def normal(self) -> Magnitude | None:
        """Returns `early`, unless it was first measured too late to show what is normal."""
        return self.early if self.early_update <= max(8, self.late_update // 4) else None

    def rise(self, from_one: bool = False, masks: Collection[float] = ()) -> float:
        """Returns the decades that it has grown by, past 1. The signs are apart, since one may hold a mask."""
        early = None if from_one else self.normal()
        if self.late is None:
            return 0.0
        low = 0.0 if any(math.isclose(self.late.low, mask, rel_tol=1e-3) for mask in masks) else self.late.low
        sides = ((self.late.high, early.high if early else 1.0), (-low, -early.low if early else 1.0))
        return max(0.0, *(math.log10(max(now, 1.0) / max(then, 1.0)) for now, then in sides))

    def fall(self) -> float:
        """Returns the decades by which a value that began positive has come nearer to 0."""
        early, late = self.normal(), self.late
        if early is None or late is None or early.low <= 0 or late.low < 0:
            return 0.0
        return max(0.0, math.log10(min(early.low, 1.0)) - math.log10(max(late.low, late.format.smallest)))


class Constant(NamedTuple):
    """A huge constant that the user's code spells out."""

    text: str
    value: float
    line: Line


class RejectedParameter(NamedTuple):
    """A parameter that one of torch's distributions has rejected."""

    name: str
    dtype: str
    width: int
    """The size of its last dimension."""
    miss: float | None
    """How far from 1 its sum is, if it has to be 1 and no element is negative."""
    is_left_over: bool
    """Whether the constructor was not given it, and found it on the object."""


@dataclass
class Flow:
    """All that one process has measured. Its size is bounded."""

    quantities: list[Quantity] = field(default_factory=list)
    running: list[Line] = field(default_factory=list)
    """The statements that were running at the harm, the innermost first."""
    constants: list[Constant] = field(default_factory=list)
    optimizers: list[Line] = field(default_factory=list)
    """The user's statements that made an optimizer, ending with the one whose gradients have lately grown."""
    infinities: list[Line] = field(default_factory=list)
    """The user's statements that spell out an infinity or a NaN, and were seen to run."""
    returns_of_none: list[Line] = field(default_factory=list)
    """The user's `return None` statements that were seen to run."""
    entropy_bonuses: list[Excerpt] = field(default_factory=list)
    """The user's lines that give a library an entropy bonus."""
    has_float16_weights: bool = False
    with_float16: list[Line] = field(default_factory=list)
    """The user's statements that ask for float16, if an optimizer was given such weights."""
    refusal: RejectedParameter | None = None
    at_a_jump: Flow | None = None
    """A copy of the flow from when the gradients first grew a millionfold in one update."""

    def copy(self) -> Flow:
        """Returns a copy that later samples do not change."""
        # The meter replaces a quantity's other lists whole.
        quantities = [replace(each, held=set(each.held), past=list(each.past)) for each in self.quantities]
        return replace(
            self, quantities=quantities, infinities=list(self.infinities), returns_of_none=list(self.returns_of_none)
        )

    def sources_of(self, quantity: Quantity) -> list[Quantity]:
        return [self.quantities[index] for index in quantity.sources or quantity.other_sources]

    def other_sources_of(self, quantity: Quantity) -> list[Quantity]:
        return [self.quantities[index] for index in quantity.other_sources]

    def is_made_anew(self, quantity: Quantity) -> bool:
        """Whether a statement's own arithmetic made this non-finite value, from variables that were all finite."""
        line = quantity.line
        inputs = self.inputs_at(*line.place)
        is_arithmetic = bool(_OPERATOR.search(line.code)) or any(operation_named(call).fault for call in line.calls)
        is_given = line.has_constant or any(each.held for each in inputs)
        return quantity.role == "write" and is_arithmetic and bool(inputs) and not is_given

    def is_an_exponential(self, quantity: Quantity) -> bool:
        """Whether the value has just come of exp(), a softplus or the like, and so cannot go below 0."""
        nearby = [quantity]
        for _ in range(_STEPS_TO_AN_EXPONENT):
            nearby = [source for each in dict.fromkeys(nearby) for source in self.sources_of(each)]
            if any("exponent" in each.uses for each in nearby):
                return True
        return False

    def masks(self) -> set[float]:
        """Returns the huge negative numbers that the run has used from its start."""
        return {early.low for each in self.quantities if (early := each.normal()) and early.low <= _HIGHEST_MASK}

    def at(self, file: str, line: int) -> list[Quantity]:
        return [quantity for quantity in self.quantities if quantity.line.holds(file, line)]

    def inputs_at(self, file: str, line: int) -> list[Quantity]:
        return [quantity for quantity in self.at(file, line) if quantity.role != "write"]


def carriers(flows: Sequence[Flow], last: Quantity, value: str) -> list[Quantity]:
    """Returns the quantities that held the value on its way to `last`, the first to hold it first.

    One that came from a file or a pipe is followed to what any process gave to one. NaN may have begun as an infinity.
    """
    owners = {quantity: flow for flow in flows for quantity in flow.quantities}
    sent = [quantity for quantity in owners if "sent" in quantity.uses]
    kind, path = "nan" if value == "nan" else "inf", [last]
    while True:
        flow = owners[path[-1]]
        sources = [each for each in flow.sources_of(path[-1]) if each.held] or flow.other_sources_of(path[-1])
        if not any(each.held for each in sources) and (path[-1].role == "read" or path[-1].line.calls & _RECEIVES):
            sources = sent
        holding = [each for each in sources if each not in path and (kind in each.held or "inf" in each.held)]
        holding = [each for each in holding if kind in each.held or not each.line.has_constant]
        if not holding:
            return path[::-1]
        path.append(
            min(
                holding,
                key=lambda each: (
                    kind not in each.held,
                    each.line.place == path[-1].line.place and each.role == "write",
                ),
            )
        )
        kind = kind if kind in path[-1].held else "inf"


def infinite_divisors(flow: Flow) -> list[Quantity]:
    """Returns the divisors that were infinite, or that are the spread or square of a value too large for that."""
    return [
        each
        for each in flow.quantities
        if "divisor" in each.uses
        and (
            "inf" in each.held
            or (each.uses & {"spread", "squared"} and each.late and each.late.peak > each.late.format.largest**0.5)
        )
    ]
