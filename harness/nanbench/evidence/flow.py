"""How large a run's values were, statement by statement, and which was computed from which, as plain data."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from nanbench.evidence.operations import Effect, Use, effects_of, operation_named
from nanbench.evidence.origin import Excerpt

DECADES_IN_A_UNIT = math.log10(math.e)
"""How many decades exp() grows by when its argument grows by 1."""
GRADIENT_NORM = "the gradient norm"
"""The name of the one quantity that is no expression in the source."""
_HIGHEST_MASK, _MOST_COMMON_NUMBER = -1e4, 1e3
_STEPS_TO_AN_EXPONENT, _STEPS_OF_ROUNDING = 5, 4
_MOST_PAST, _STRETCHES, _RECENT = 48, 32, 12
NARROW_TYPES = ("float16", "bfloat16")
Access = Literal["read", "call", "write", "literal", "argument"]
"""literal: the statement spells the value out. argument: it gives the value to a library's constructor."""
ValueKind = Literal[
    "value", "number", "parameter", "network", "table", "container", "whole", "mask", "none", "type", "module"
]
"""
number: a Python or numpy float. network: the output of a module with weights. table: one of pandas'.
whole: integers, or one True or False. mask: an array of those two, which is not read.
type: one of `NARROW_TYPES`, or its name. module: one whose weights are of such a type.
"""
Limit = Literal["overflow", "exponent", "zero", "one"]
"""How a value can give out: by its size, as the argument of exp(), by reaching 0, or by rounding to 1."""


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
    operations: frozenset[str]
    """The names of its operators and of what it really called, as the table of operations has them."""
    has_constant: bool = False
    """Whether the statement spells out an infinity or a NaN."""
    made_by: Line | None = None
    """The user's statement that made the library's object in whose method this line is, if that was seen."""

    @property
    def effects(self) -> set[Effect]:
        return effects_of(self.operations)

    @property
    def place(self) -> tuple[str, int]:
        return self.excerpt.file, self.excerpt.line

    @property
    def where(self) -> str:
        """The place as file:line."""
        return "{}:{}".format(*self.place)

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
    through: tuple[str, ...] = ()
    """The operations that the statement puts the value through, the first one first."""
    occurrences: int = 1
    """How often the statement has this same expression."""
    keys: tuple[str, ...] = ()
    """The keys that the value is looked up or passed on under, by which the setting behind it is found."""
    product: int = 0
    """A number that all the factors of one product have, or 0 if the value is in none."""
    default: float | None = None
    """What the library would have taken, if the value is an argument."""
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
    since: dict[str, int] = field(default_factory=dict)
    """For each of those, how many readings the process had taken when it was first seen here."""
    readings: int = 0
    readings_with_nan: int = 0
    has_none: bool = False
    """Whether the value has been None, or a list with None among its numbers."""
    columns: frozenset[str] = frozenset()
    """The columns that have held a NaN or an infinity, if the value is a table."""
    sources: list[int] = field(default_factory=list)
    """The positions in `Flow.quantities` of the values that this one was computed from."""
    other_sources: list[int] = field(default_factory=list)
    """Fallback sources, inferred from the variables at the harm. They skip over calls, so `sources` come first."""
    simulated_by: Line | None = None
    """The statement that stepped the compiled simulator, if the value was taken from one."""
    sample: int = 0
    """The number of the latest sample that measured the value. Sample 0 is of the script's set-up."""
    past: list[tuple[int, float, float]] = field(default_factory=list)
    """The update, lowest and highest element of the samples before `late`, thinned to a bounded number."""

    @property
    def is_floating(self) -> bool:
        return self.kind not in ("whole", "mask", "none", "type", "module")

    @property
    def is_of_the_set_up(self) -> bool:
        """Whether the value is spelled out, or was measured only before training."""
        return self.role in ("literal", "argument") or not self.sample

    @property
    def scalar(self) -> float | str | None:
        """The one number or type that the value has always been, if there is one."""
        early, late = self.early, self.late
        if late and self.kind == "type":
            return late.dtype
        is_plain = late and self.kind in ("number", "whole") and late.size == 1
        return late.low if early and late and is_plain and early[:2] == late[:2] == (late.low, late.low) else None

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


@dataclass(eq=False)
class Definition:
    """A place where the user gives a value to a key: a flag, a line of a config file, or a literal in their source."""

    name: str
    """The key as the user wrote it."""
    lookup: str
    """The key as the script looks it up."""
    section: str
    """The key of the table or the group that it is in, if any."""
    text: str
    """The value as the user wrote it."""
    value: float | str
    place: Literal["flag", "file", "source"]
    line: Line | None = None
    default: float | None = None
    """What the script would have taken without it, if it is a flag."""

    @property
    def is_telling(self) -> bool:
        """Whether its value is unusual enough to be known again under another key."""
        return isinstance(self.value, str) or not self.value.is_integer() or abs(self.value) > _MOST_COMMON_NUMBER


@dataclass(eq=False)
class MeasuredOptimizer:
    """An optimizer, whose settings are arguments of the user's statement that led to its making."""

    line: Line
    name: str
    is_direct: bool
    """Whether that statement makes it itself, and not by way of a library."""
    settings: dict[str, int] = field(default_factory=dict)
    """The position in `Flow.quantities` of each setting, by torch's name for it."""
    dtype: str = ""
    """The type of its weights, if any is of a narrow one."""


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
    extremes: Magnitude | None = None

    @property
    def is_rounding(self) -> bool:
        """Whether rounding accounts for `miss`. Its errors add up over a sum as the steps of a random walk do."""
        return self.miss is not None and self.miss <= _STEPS_OF_ROUNDING * FORMATS[self.dtype].step * self.width**0.5


@dataclass
class Flow:
    """All that one process has measured. Its size is bounded."""

    quantities: list[Quantity] = field(default_factory=list)
    running: list[Line] = field(default_factory=list)
    """The statements that were running at the harm, the innermost first."""
    optimizers: list[MeasuredOptimizer] = field(default_factory=list)
    """The optimizers, ending with the one whose gradients have lately grown."""
    definitions: list[Definition] = field(default_factory=list)
    """The user's definitions that have the value of some quantity."""
    refusal: RejectedParameter | None = None
    at_a_jump: Flow | None = None
    """A copy of the flow from when the gradients first grew a millionfold in one update."""

    @property
    def has_float16_weights(self) -> bool:
        return any(each.dtype == "float16" for each in self.optimizers)

    def copy(self) -> Flow:
        """Returns a copy that later samples do not change."""
        # The meter replaces a quantity's other lists whole.
        quantities = [
            replace(each, held=set(each.held), since=dict(each.since), past=list(each.past)) for each in self.quantities
        ]
        return replace(self, quantities=quantities, optimizers=list(self.optimizers))

    def sources_of(self, quantity: Quantity) -> list[Quantity]:
        return [self.quantities[index] for index in quantity.sources or quantity.other_sources]

    def other_sources_of(self, quantity: Quantity) -> list[Quantity]:
        return [self.quantities[index] for index in quantity.other_sources]

    def is_made_anew(self, quantity: Quantity) -> bool:
        """Whether a statement's own arithmetic made this non-finite value, from variables that were all finite."""
        line = quantity.line
        inputs = self.inputs_at(*line.place)
        is_arithmetic = "scales" in line.effects or any(operation_named(name).fault for name in line.operations)
        is_given = line.has_constant or any(each.held for each in inputs)
        return quantity.role == "write" and is_arithmetic and bool(inputs) and not is_given

    def is_an_exponential(self, quantity: Quantity) -> bool:
        """Whether the value has just come of exp(), a softplus or the like, and so cannot go below 0."""
        nearby = [quantity]
        for _ in range(_STEPS_TO_AN_EXPONENT):
            nearby = [source for each in dict.fromkeys(nearby) for source in self.sources_of(each)]
            nearby = [each for each in nearby if each.is_floating]
            if any("exponent" in each.uses for each in nearby):
                return True
        return False

    def masks(self) -> set[float]:
        """Returns the huge negative numbers that the run has used from its start."""
        firsts = (each.normal() for each in self.quantities if each.scalar is None)
        return {early.low for early in firsts if early and early.low <= _HIGHEST_MASK}

    def at(self, file: str, line: int) -> list[Quantity]:
        return [quantity for quantity in self.quantities if quantity.line.holds(file, line)]

    def inputs_at(self, file: str, line: int) -> list[Quantity]:
        """Returns the floats that a statement reads or gets from its calls."""
        return [each for each in self.at(file, line) if each.role in ("read", "call") and each.is_floating]


def infinite_divisors(flow: Flow) -> list[Quantity]:
    """Returns the divisors that were infinite, or that are the spread or square of a value too large for that."""
    return [
        each
        for each in flow.quantities
        if "divisor" in each.uses
        and each.role != "literal"
        and (
            "inf" in each.held
            or (each.uses & {"spread", "squared"} and each.late and each.late.peak > each.late.format.largest**0.5)
        )
    ]
