"""The label that travels with a non-finite value: where it was born and where it has been."""

from __future__ import annotations

import ast
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nanbench.evidence.operations import family_of, operation_named
from nanbench.evidence.origin import Cause, Operand, Origin, PathStep, Phase
from nanbench.evidence.text import clipped
from nanbench.probe.hooks import versions
from nanbench.probe.introspect.frames import Frames, Location
from nanbench.probe.introspect.values import show, worst
from nanbench.probe.source.index import source_of, statement_in
from nanbench.probe.source.statements import Statement

_LONGEST_PATH = 24
_MOST_OPERANDS = 6
_LONGEST_EXPRESSION = 240
_SHOWN_WHOLE = 6
# Healthy runs warn too, and must not pay for it in memory.
_LARGEST_INPUT, _LARGEST_COPY = 2**22, 2**18


class Occurrence(NamedTuple):
    """An operation that a value was made by or passed through."""

    op: str
    location: Location
    phase: Phase
    update: int


@dataclass(eq=False)
class Birth:
    operation: Occurrence
    cause: Cause
    value: str
    is_mask: bool = False
    """A deliberate infinity: not an origin, though an operation that turns it into NaN is."""
    detail: str = ""
    derivative_op: str = ""
    dtype: str = ""
    shape: list[int] = field(default_factory=list)
    element: list[int] = field(default_factory=list)
    count: int = 1
    inputs: list[Operand] = field(default_factory=list)
    mask: Birth | None = None
    values: dict[str, Any] = field(default_factory=dict)
    """Copies of the inputs, by name."""
    used_as_divisor: bool = False
    is_cleaned: bool = False
    """Whether a statement that finds or replaces NaN was given the value."""
    is_fed_back: bool = False
    """Something that held the value was given a new one that was computed from it."""
    clock: float = field(default_factory=time.time)


@dataclass(frozen=True, eq=False)
class Label:
    """Says where a non-finite value was born and what it has passed through.

    It never changes, so values can share one.
    """

    birth: Birth
    value: str
    """What the value is by now: an infinity often turns into NaN on its way."""
    path: tuple[tuple[Occurrence, str, bool], ...] = ()

    @classmethod
    def of(cls, birth: Birth) -> Label:
        return cls(birth, birth.value)

    def through(self, operation: Occurrence, value: str, inferred: bool = False) -> Label:
        """Returns this label after an operation. The path grows only where the line, the phase or the value changes."""
        last = self.path[-1][0] if self.path else self.birth.operation
        same_line = _line(last.location) == _line(operation.location) and last.phase == operation.phase
        long_backward = last.phase == operation.phase == "backward" and len(self.path) > 0
        if value == self.value and not inferred and (same_line or long_backward):
            return self
        return Label(self.birth, value, (*self.path[: _LONGEST_PATH - 1], (operation, value, inferred)))

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        """A key that is lowest for the label most to blame when several meet.

        NaN comes first, since it is never a mask. A value that was found is older than any that was seen born.
        """
        return self.birth.is_mask, self.value != "nan", self.birth.cause != "found", self.birth.clock


def most_to_blame(labels: Iterable[Label | None]) -> Label | None:
    return min(filter(None, labels), key=lambda label: label.rank, default=None)


def describe(label: Label, frames: Frames) -> Origin:
    birth = label.birth
    location = birth.operation.location
    site = frames.responsible(location)
    op, expression, operand = _as_written(birth.operation) if site == location.user else (birth.operation.op, "", "")
    return Origin(
        op=op,
        file=frames.display(site.file),
        line=site.line,
        phase=birth.operation.phase,
        cause=birth.cause,
        value=birth.value,
        update=birth.operation.update,
        clock=birth.clock,
        detail=birth.detail,
        derivative_op=birth.derivative_op,
        expression=expression,
        operand=operand,
        dtype=birth.dtype,
        shape=birth.shape,
        element=birth.element,
        count=birth.count,
        inputs=birth.inputs,
        user=frames.excerpt(location.user),
        library=frames.excerpt(location.library),
        mask=frames.excerpt(frames.responsible(birth.mask.operation.location)) if birth.mask else None,
        stack=[f"{frames.display(s.file)}:{s.line} in {s.function}" for s in location.stack],
        path=[_step(operation, value, inferred, frames) for operation, value, inferred in label.path],
    )


def _as_written(operation: Occurrence) -> tuple[str, str, str]:
    """Returns the operation, the user's expression that was running it, and the operand that it failed on."""
    op, location = operation.op, operation.location
    if not (location.user and (statement := statement_in(location.user.file, location.user.line))):
        return op, "", ""
    node = location.running_part_of(statement)
    called = {statement.callee(node).operation} if isinstance(node, ast.Call) else statement.operations
    statistics = [name for name in called if operation_named(name).fault == "variance"]
    is_inside = len(statistics) == 1 and "divide" not in called and not location.library
    if is_inside and family_of(op) in ("div", "divide") and operation.phase != "backward":
        op = op.replace(family_of(op), statistics[0])  # numpy's mean() of nothing fails in a division
    if node is None:
        return op, "", ""
    operand = None if location.library and isinstance(node, ast.Call) else statement.operand_of(node, op)
    text = ast.unparse(operand) if operand else ""
    return op, clipped(ast.unparse(node), _LONGEST_EXPRESSION), text if len(text) <= _LONGEST_EXPRESSION else ""


def _step(operation: Occurrence, value: str, inferred: bool, frames: Frames) -> PathStep:
    site = frames.responsible(operation.location)
    code = clipped(source_of(site.file).line(site.line), 160)
    return PathStep(
        operation.op, frames.display(site.file), site.line, code, operation.phase, operation.update, value, inferred
    )


def _line(location: Location) -> object:
    return (location.user, location.library) if location.callee else location.user


def from_warning(message: str, operation: Occurrence) -> Birth:
    """Returns the birth that a numpy warning such as "invalid value encountered in scalar divide" tells of."""
    function = message.rpartition(" in ")[2].removeprefix("scalar ")
    if versions.names_no_operation(function) and (site := operation.location.library or operation.location.user):
        statement = statement_in(site.file, site.line)
        if statement and statement.divisors and not message.startswith("overflow"):
            function = "divide"
    is_log_of_zero = message.startswith("divide by zero") and function.startswith("log")
    value = "nan" if message.startswith("invalid") else "-inf" if is_log_of_zero else "inf"
    return Birth(operation._replace(op=f"numpy.{function}"), "computed", value, detail=message)


def describe_result(birth: Birth, result: Any) -> Label:
    array = np.asarray(result)
    bad = ~np.isfinite(array)
    value = worst(array)
    if not birth.dtype:
        birth.dtype, birth.shape, birth.count = str(array.dtype), list(array.shape), int(bad.sum())
        birth.element = [int(index) for index in np.unravel_index(bad.argmax(), array.shape)]
        if value != "nan" and birth.value != "-inf":  # other warnings do not give the sign
            birth.value = value
    return Label(birth, value)


def record_inputs(birth: Birth, statement: Statement, inputs: list[Any]) -> None:
    """Give the birth the numbers and arrays that its statement reads, and copies of those that are not large."""
    found: dict[str, Any] = {}
    for node, value in zip(statement.reads, inputs, strict=True):
        if type(value) in (int, float, np.ndarray) or issubclass(type(value), np.number):
            array = np.asarray(value)
            if array.dtype.kind in "fiu" and array.size <= _LARGEST_INPUT and len(found) < _MOST_OPERANDS:
                found[ast.unparse(node)] = array
    birth.inputs = [_operand(name, array) for name, array in found.items()]
    birth.values = {name: array.copy() for name, array in found.items() if array.size <= _LARGEST_COPY}


def _operand(name: str, array: Any) -> Operand:
    finite = array[np.isfinite(array)]
    whole = ", ".join(map(show, array.flat)) if array.size <= _SHOWN_WHOLE else None
    low, high = (show(finite.min()), show(finite.max())) if finite.size else (None, None)
    return Operand(name, str(array.dtype), list(array.shape), whole, low, high, array.size - finite.size)
