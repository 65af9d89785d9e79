"""Finding NaN and infinity in numbers, arrays and nested containers. Never imports torch."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from nanbench.probe.hooks.devices import is_capturing
from nanbench.probe.hooks.torch_private import is_implicit_zero

_MAX_DEPTH = 6
# Up to this length, starting a numpy operation costs more than a loop in Python.
_SHORT = 32
LARGEST_READ = 2**22
_PLAIN = frozenset({np.ndarray, float, int, np.float32, np.float64, np.int32, np.int64})
Fields = Callable[[object, int], list[Any]]


def is_tensor(value: object) -> bool:
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and issubclass(type(value), tensor_type)


def leaves(value: object, limit: int = 100_000, fields: Fields | None = None) -> Iterator[Any]:
    """Yield the floats, float arrays and float tensors among the first `limit` items nested in `value`.

    `fields(item, depth)` gives what to look at inside any other object.
    """
    pending = deque([(value, 0)])
    room = limit
    while pending:
        item, depth = pending.popleft()
        # Dispatch on the type: isinstance() would run the __class__ property of a proxy.
        kind = type(item)
        if issubclass(kind, (float, np.floating)):
            yield item
        elif issubclass(kind, np.ndarray):
            if item.dtype.kind == "f":  # type: ignore[attr-defined]
                yield item
        elif issubclass(kind, (dict, list, tuple, deque)):
            if depth < _MAX_DEPTH and room > 0:
                children: Any = dict.values(item) if issubclass(kind, dict) else item  # type: ignore[arg-type]
                taken = list(islice(reversed(children), room))
                room -= len(taken)
                pending.extend((child, depth + 1) for child in reversed(taken))
        elif is_tensor(item) and is_plain_float_tensor(item):
            yield item
        elif fields and depth < _MAX_DEPTH and (inside := fields(item, depth)):
            pending.append((inside, depth))


def tensors_and_others(values: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """Returns the float tensors nested in `values`, and the numbers and arrays. It runs at every environment step."""
    tensors, others = [], []
    for value in values:
        if type(value) in _PLAIN:
            others.append(value)
        elif is_tensor(value):
            tensors += [value] if value.is_floating_point() else []
        elif type(value) is dict and _PLAIN.issuperset(map(type, value.values())):  # one entry for each agent
            others += value.values()
        else:
            for leaf in leaves(value):
                (tensors if is_tensor(leaf) else others).append(leaf)
    return tensors, others


def is_plain_float_tensor(tensor: Any) -> bool:
    """Whether the tensor is dense, real and has memory that can be read."""
    torch = sys.modules["torch"]
    return bool(
        tensor.dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)
        and tensor.layout is torch.strided
        and not tensor.is_meta
        and not tensor.is_nested
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch.nn.parameter.is_lazy(tensor)
        and has_memory(tensor)
    )


def has_memory(tensor: Any) -> bool:
    """Whether reading the tensor is safe. FSDP frees the storage under its gathered parameters between uses."""
    try:
        return not is_implicit_zero(tensor) and bool(tensor.untyped_storage().nbytes() or not tensor.numel())
    except RuntimeError:  # it is inside vmap(), or is the output of a CUDA graph that has been replayed since
        return False


def has_finite_sum(tensor: Any) -> bool:
    """Whether a tensor's sum is finite, which proves quickly that it is. Large finite values can overflow the sum."""
    return math.isfinite(tensor.sum().item())


def leaf_is_finite(leaf: Any) -> bool:
    """Whether a float, array or tensor is free of NaN and infinity. The tracer follows whatever is not."""
    if isinstance(leaf, (float, np.floating)):
        return math.isfinite(leaf)
    if isinstance(leaf, np.ndarray):
        return bool(np.isfinite(leaf).all())
    return has_finite_sum(leaf := leaf.detach()) or bool(leaf.isfinite().all())


def is_finite(value: object) -> bool:
    if type(value) is np.ndarray:
        if value.ndim == 1 and len(value) <= _SHORT and value.dtype.kind == "f":
            return all(map(math.isfinite, value.tolist()))
        return value.dtype.kind != "f" or bool(np.count_nonzero(np.isfinite(value)) == value.size)
    if isinstance(value, (float, np.floating)):
        return math.isfinite(value)
    return isinstance(value, (int, np.integer)) or all(leaf_is_finite(leaf) for leaf in leaves(value))


def size_of(leaf: Any) -> int:
    return int(leaf.numel() if is_tensor(leaf) else getattr(leaf, "size", 1))


def may_read(leaf: Any) -> bool:
    """Whether a value can be looked at cheaply, and without entering a CUDA graph or a TorchScript trace."""
    if is_tensor(leaf) and (sys.modules["torch"].jit.is_tracing() or is_capturing()):
        return False
    return size_of(leaf) <= LARGEST_READ


def nonfinite_leaves(value: object) -> list[Any]:
    return [leaf for leaf in leaves(value) if not leaf_is_finite(leaf)]


def worst(leaf: Any) -> str:
    """Returns which of "nan", "inf" and "-inf" describes a leaf that is not finite."""
    values = leaf if is_tensor(leaf) else np.asarray(leaf)
    if (values != values).any():
        return "nan"
    return "inf" if (values == math.inf).any() else "-inf"


def show(number: float) -> str:
    return f"{number:.7g}"
