"""Checking, before the call, the inputs on which an operator's GPU kernel would fail an assertion.

A failed assertion is reported later, names no value and leaves the device unreadable. The CPU's kernels raise at once.
"""

from __future__ import annotations

import math
from typing import Any

from nanbench.probe.trace.operators import Operator
from nanbench.probe.trace.propagation import float_tensors

# By operator, the arguments that must lie between 0 and a limit.
_CHECKED = {
    "multinomial": (("self",), math.inf),
    "poisson": (("self",), math.inf),
    "bernoulli": (("self",), 1.0),
    "binary_cross_entropy": (("self", "target"), 1.0),
}


def refuse_bad_inputs(op: Operator, arguments: dict[str, Any]) -> None:
    """Raise RuntimeError in the kernel's place. `crashes.py` knows these messages."""
    if op.family not in _CHECKED:
        return
    names, limit = _CHECKED[op.family]
    for name in ("p",) if "p" in op.arguments else names:  # bernoulli(self, p) takes only its shape from `self`
        for values in (tensor for tensor in float_tensors(arguments.get(name)) if not tensor.is_cpu):
            if not values.isfinite().all():
                raise RuntimeError(f"{op.family} was given a non-finite value, which its GPU kernel asserts against")
            has_empty_row = op.family == "multinomial" and bool((values.sum(-1) == 0).any())
            if has_empty_row or ((values < 0) | (values > limit)).any():
                raise RuntimeError(f"{op.family} was given a value out of range, which its GPU kernel asserts against")
