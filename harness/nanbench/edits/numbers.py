"""The constants that edits write: how large each has to be for its type, and how it is spelled."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from nanbench.evidence.flow import FORMATS

_STEPS_FROM_ONE = 2
_SHARE_OF_THE_SCALE = 0.01


def margin(dtype: str, beside: float = 0) -> float:
    """Returns a small power of ten that still counts in this type, when it is added to 0 or taken from 1."""
    if beside:
        return max(1e-6, power_of_ten(_STEPS_FROM_ONE * FORMATS.get(dtype, FORMATS["float32"]).step, math.ceil))
    # Its reciprocal has to fit too, since that is the slope of a logarithm.
    return 1e-4 if dtype == "float16" else 1e-8


def finite_mask(dtype: str) -> float:
    """Returns a number that a softmax takes for minus infinity, and that this type holds."""
    return -min(1e9, power_of_ten(FORMATS.get(dtype, FORMATS["float32"]).largest, math.floor))


def floor_for(scale: float) -> float:
    """Returns a floor for a value that is normally about this large."""
    return power_of_ten(_SHARE_OF_THE_SCALE * scale)


def power_of_ten(value: float, rounding: Callable[[float], int] = round) -> float:
    return float(f"1e{rounding(math.log10(value))}")


def literal(value: float) -> str:
    """Returns a number as a person would type it."""
    if 0 < abs(1 - abs(value)) < 1e-3:  # a bound beside 1
        return f"{value:.12g}"
    if value == 0 or 1e-3 <= abs(value) < 1e4:
        return f"{value:.4g}"
    digits, exponent = f"{value:.3e}".split("e")
    return f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"


def float_literal(value: float) -> str:
    text = literal(value)
    return f"{text}.0" if text.lstrip("-").isdigit() else text


def for_a_config(text: str) -> str:
    """Returns a number as every format of config reads it. YAML 1.1 takes 1e-5 and 1.0e5 for strings."""
    return re.sub(r"^(-?\d+)(\.\d+)?e(-?)", lambda found: f"{found[1]}{found[2] or '.0'}e{found[3] or '+'}", text)
