"""How far a value has come on the way from its start to its limit."""

from __future__ import annotations

import math
import sys

_GEOMETRIC = 1e3
"""The factor by which a value must change for its way to be measured in decades."""


def is_geometric_at_all(start: float, limit: float) -> bool:
    return abs(limit) > _GEOMETRIC * max(abs(start), 1.0) or 0 <= limit < start / _GEOMETRIC


def progress(value: float, start: float, limit: float, is_geometric: bool) -> float:
    """Returns 0 for the start and 1 for the limit, which must differ."""
    if is_geometric and 0 <= limit < start:
        limit = limit or start * 1e-38  # about where float32 gives out
        value, start, limit = (math.log(max(each, sys.float_info.min)) for each in (value, start, limit))
    elif is_geometric:
        value, start, limit = map(math.asinh, (value, start, limit))
    return (value - start) / (limit - start)
