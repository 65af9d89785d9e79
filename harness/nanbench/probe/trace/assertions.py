"""Checking, before the call, the inputs on which an operator's GPU kernel would fail an assertion.

A failed assertion is reported later, names no value and leaves the device unreadable. The CPU's kernels raise at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

from nanbench.probe.trace.operators import Operator
from nanbench.probe.trace.propagation import float_tensors

# By operator, the arguments that must lie between 0 and a limit.
_IN_A_RANGE = {
    "multinomial": (("self",), math.inf),
    "poisson": (("self",), math.inf),
    "bernoulli": (("self",), 1.0),
    "binary_cross_entropy": (("self", "target"), 1.0),
}
_ALONG_A_DIMENSION = frozenset({"gather", "scatter", "scatter_add", "scatter_reduce", "index_select", "index_add"})
_AS_A_SUBSCRIPT = frozenset({"index", "index_put", "_index_put_impl"})
_ASSERTED = "which its GPU kernel asserts against"


def refuse_bad_inputs(op: Operator, arguments: dict[str, Any]) -> None:
    """Raise RuntimeError in the kernel's place. `crashes.py` knows these messages."""
    names, limit = _IN_A_RANGE.get(op.family, ((), 0.0))
    for name in ("p",) if names and "p" in op.arguments else names:  # bernoulli(self, p) takes only a shape from self
        for values in (tensor for tensor in float_tensors(arguments.get(name)) if not tensor.is_cpu):
            is_bad = not ((values >= 0) & (values <= limit)).all()
            if op.family == "multinomial":
                is_bad = is_bad or bool(values.isinf().any() | (values.sum(-1) == 0).any())
            if is_bad:
                what = "a value out of range" if values.isfinite().all() else "a non-finite value"
                raise RuntimeError(f"{op.family} was given {what}, {_ASSERTED}")
    for index, lowest, size in _indices(op.family, arguments):
        if len(outside := index[(index < lowest) | (index >= size)]):
            raise RuntimeError(f"{op.family}'s index {int(outside[0])} is out of bounds for size {size}, {_ASSERTED}")


def _indices(family: str, arguments: dict[str, Any]) -> Iterator[tuple[torch.Tensor, int, int]]:
    """Yield each tensor of indices that goes to a GPU, with the least that is allowed and the size that it indexes."""
    source = arguments.get("weight" if family == "embedding" else "self")
    if not isinstance(source, torch.Tensor) or type(source).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return
    if source.is_cpu or source.is_meta or not source.dim():
        return
    if family in _ALONG_A_DIMENSION:
        yield arguments["index"], 0, source.shape[arguments["dim"]]
    elif family == "embedding":
        yield arguments["indices"], 0, len(source)
    elif family == "nll_loss_forward":
        yield arguments["target"][arguments["target"] != arguments["ignore_index"]], 0, source.shape[-1]
    elif family in _AS_A_SUBSCRIPT:
        dim = 0
        for index in arguments["indices"]:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                yield index, -source.shape[dim], source.shape[dim]
            dim += index.dim() if is_mask else 1
