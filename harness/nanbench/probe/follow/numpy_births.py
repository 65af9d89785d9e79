"""Describing a value that was born in numpy or plain Python."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from nanbench.evidence.origin import Operand
from nanbench.probe.follow.labels import Birth, Label, Operation
from nanbench.probe.introspect.values import show, worst
from nanbench.probe.source.statements import Statement

_MOST_OPERANDS = 6
_SHOWN_WHOLE = 6
# Healthy runs warn too, and must not pay for it in memory.
_LARGEST_INPUT, _LARGEST_COPY = 2**22, 2**18


def from_warning(message: str, operation: Operation) -> Birth:
    """Returns the birth that a numpy warning such as "invalid value encountered in scalar divide" tells of."""
    function = message.rpartition(" in ")[2].removeprefix("scalar ")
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
