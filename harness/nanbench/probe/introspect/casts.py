"""Finding the NaN behind an exception when it has turned into an integer on the way, as an index or an argmax."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from nanbench.probe.introspect.frames import Frames
from nanbench.probe.introspect.loops import statements_behind
from nanbench.probe.introspect.values import is_tensor, nonfinite_leaves, size_of, worst
from nanbench.probe.introspect.variables import peek, variables_of
from nanbench.probe.source.index import file_of, statement_at
from nanbench.probe.source.statements import Statement

# What x86 makes of NaN and infinity, perhaps with a small offset added since.
_LOWEST_INTEGER = re.compile(r"-(92233720368547\d{5}|21474836\d\d)\b")
_OUT_OF_RANGE = re.compile("out of (range|bounds)|non-negative|negative element")
_OF_A_BAD_INDEX = (LookupError, ValueError, RuntimeError, AssertionError)


class CastEvidence(NamedTuple):
    reason: str
    values: list[Any]
    """The non-finite ones, if any is still at hand."""


def evidence(error: BaseException, frames: Frames) -> CastEvidence | None:
    """Returns why the exception is taken to come from a cast of NaN. The failing line must depend on that cast."""
    if not isinstance(error, _OF_A_BAD_INDEX):
        return None
    has_passed_a_cast = False
    for frame, statement in _leading_to(error, frames):
        if statement.cleans:
            break
        has_passed_a_cast = has_passed_a_cast or statement.is_cast
        values = frames.cast_under.get((file_of(frame), statement.line), [])
        if has_passed_a_cast and not values:
            at_hand = nonfinite_leaves([peek(node, frame) for node in statement.reads])
            values = [leaf for leaf in at_hand if worst(leaf) == "nan"]  # an infinity may be a mask
        if values:
            where = f"{frames.display(file_of(frame))}:{statement.line}"
            return CastEvidence(
                f"The failing line depends on an integer that was made from a non-finite value, by way of {where}.",
                values,
            )
    *_, (innermost, _) = (None, 0), *traceback.walk_tb(error.__traceback__)
    arguments = variables_of(innermost).values() if innermost and innermost.f_code.co_name != "<module>" else ()
    if _OUT_OF_RANGE.search(str(error)) and _LOWEST_INTEGER.search(" ".join([str(error), *map(_lowest, arguments)])):
        return CastEvidence("Its index is the lowest integer, which is what a cast makes of NaN or infinity.", [])
    return None


def _lowest(value: Any) -> str:
    """Returns the least element of an array or tensor of integers on the CPU, as text."""
    is_array = type(value) is np.ndarray or (is_tensor(value) and value.is_cpu)
    return str(int(value.min())) if is_array and "int" in str(value.dtype) and size_of(value) else ""


def _leading_to(error: BaseException, frames: Frames) -> Iterator[tuple[FrameType, Statement]]:
    """Yield the user's statements that the failing one depends on, going back from it and out through its callers."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frames.is_users(file_of(frame)) and (failing := statement_at(frame, line)):
            yield from ((frame, statement) for statement in statements_behind(frame, failing))
