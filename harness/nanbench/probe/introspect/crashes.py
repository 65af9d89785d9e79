"""Whether an exception was caused by a non-finite value, and where to look for that value."""

from __future__ import annotations

import ast
import re
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from nanbench.probe.data.observation import Crash
from nanbench.probe.introspect.crash_text import describe_crash
from nanbench.probe.introspect.frames import Frames
from nanbench.probe.introspect.statements import attributes, peek, references, statement_at
from nanbench.probe.introspect.values import nonfinite_leaves

_NAMES_THE_VALUE = re.compile(
    r"(?<![\w./-])-?(nans?|infs?|infinity|infinite|non-?finite|not finite)\b(?![./-]\w)", re.I
)
_REFUSES_A_VALUE = re.compile(r">= ?0|between 0 and 1|invalid values|invalid multinomial|probabilit|p_in")
_CHECKS_FINITENESS = re.compile(r"\bis_?(nan|inf|finite)\b")
_ABOUT_SOMETHING_ELSE = (LookupError, OSError, ImportError, NameError, AttributeError, TypeError, SyntaxError)


def chain_of(error: BaseException) -> list[BaseException]:
    """The exception and those that led to it, the first cause first."""
    chain: list[BaseException] = []
    current: BaseException | None = error
    while current is not None and current not in chain:
        chain.append(current)
        current = current.__cause__ or current.__context__
    return chain[::-1]


def describe(error: BaseException, frames: Frames) -> Crash:
    chain = chain_of(error)
    numerical = [cause for cause in chain if _is_numerical(cause)]
    return describe_crash(numerical[0] if numerical else error, bool(numerical), frames.display)


def suspects(error: BaseException) -> Iterator[list[Any]]:
    """Groups of values that may have caused the exception, the likeliest first."""
    stack = list(traceback.walk_tb(error.__traceback__))[::-1]
    for frame, line in stack:
        named = _named_at(frame, line)
        yield named
        if frame.f_code.co_name != "<module>":
            yield list(frame.f_locals.values())
        yield [list(attributes(value).values()) for value in named]


def _named_at(frame: FrameType, line: int) -> list[Any]:
    statement = statement_at(frame, line)
    if statement is None:
        return []
    guarded = [reference for guard in statement.guards for reference in references(guard)]
    return [peek(node, frame) for node in (*statement.reads, *guarded)]


def _is_numerical(error: BaseException) -> bool:
    if isinstance(error, (*_ABOUT_SOMETHING_ELSE, KeyboardInterrupt)):
        return False
    message = str(error)
    if isinstance(error, FloatingPointError):
        return not message.startswith("underflow")
    if _NAMES_THE_VALUE.search(message):
        return True
    stack = list(traceback.walk_tb(error.__traceback__))
    # The last frame may be a wrapper, of torch's or of ours.
    if any(is_finiteness_guard(frame, line) for frame, line in stack[-3:]):
        return True
    return bool(_REFUSES_A_VALUE.search(message)) and any(
        nonfinite_leaves(_named_at(frame, line)) for frame, line in stack[-8:]
    )


def is_finiteness_guard(frame: FrameType, line: int) -> bool:
    """Whether this line stops the run because a check such as isfinite() failed."""
    statement = statement_at(frame, line)
    if statement is None or not statement.stops:
        return False
    return any(_CHECKS_FINITENESS.search(ast.unparse(guard)) for guard in statement.guards)
