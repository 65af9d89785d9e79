"""Filling in fields that version 0.1.0 did not write, from the text in which it kept the same facts."""

from dataclasses import replace
from typing import Any

from nanbench.probe.data.origin import Origin


def with_numpy_warning(trial: Any) -> Any:
    match trial:
        case {"messages": {"numpy_warning": str(located)}} if "numpy_warning" not in trial:
            return {**trial, "numpy_warning": located.rpartition(" (")[0] or located}
    return trial


def with_derivative_op(origin: Origin) -> Origin:
    if origin.phase == "backward" and not origin.derivative_op:
        return replace(origin, derivative_op=origin.detail.partition(" ")[0])
    return origin
