"""Cheap, exact finiteness checks of many tensors, by way of their norm.

A reading is taken at once on the CPU. On an accelerator it stays there until it is fetched, so that all the
checks of one update can share a single synchronisation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from nanbench.probe.introspect import torch_private

Reading = list[float] | torch.Tensor
"""Norms whose hypot is the total norm. There is one for each tensor whenever any is not finite."""

# Below this size, a call per tensor costs more than copying them all into one.
_SMALL = 16_384


def is_asynchronous(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu


def read(tensors: Sequence[torch.Tensor], are_small: bool = False) -> Reading:
    """Read the tensors. A caller that knows them all to be `small` saves looking at each."""
    if not tensors:
        return [0.0]
    if not is_asynchronous(tensors[0]):
        try:
            quick = quick_norm(tensors, are_small)
        except RuntimeError:  # sparse gradients, or a mix of devices
            quick = math.nan
        if math.isfinite(quick):
            return [quick]
    return _exact_norms(tensors)


def quick_norm(tensors: Sequence[torch.Tensor], are_small: bool) -> float:
    """Returns a norm that is finite only if every element is, but that may overflow on large finite elements."""
    if are_small:  # a reduction shares its code with the training's own, so it is in the processor's cache
        norm: float = torch.linalg.vector_norm(torch_private.flatten_dense_tensors(tensors)).item()
        return norm
    return _norm_of_vectors(_as_vectors(tensors))


def small(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether all are short, and in a type that is precise enough for their norm."""
    return all(tensor.numel() < _SMALL and tensor.itemsize >= 4 for tensor in tensors)


class RepeatedReader:
    """Reads the same long-lived tensors again and again, reusing flat views of them."""

    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._small: list[torch.Tensor] = []
        self._large: list[torch.Tensor] = []

    def read(self, tensors: Sequence[torch.Tensor]) -> Reading:
        if not tensors or is_asynchronous(tensors[0]):
            return read(tensors)
        try:
            addresses = list(map(torch.Tensor.data_ptr, tensors))
            if addresses != self._addresses:
                views = [tensor.detach().view(-1) for tensor in tensors]
                self._small = [view for view in views if len(view) < _SMALL]
                self._large = [view for view in views if len(view) >= _SMALL]
                self._addresses = addresses
            quick = _norm_of_vectors([torch.cat(self._small), *self._large] if self._small else self._large)
        except RuntimeError:  # a tensor with no flat view
            return read([tensor.detach() for tensor in tensors])
        return [quick] if math.isfinite(quick) else _exact_norms(tensors)


def _as_vectors(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    little = [tensor for tensor in tensors if tensor.numel() < _SMALL]
    large = [tensor.reshape(-1) for tensor in tensors if tensor.numel() >= _SMALL]
    return [torch_private.flatten_dense_tensors(little), *large] if little else large


def _norm_of_vectors(vectors: Sequence[torch.Tensor]) -> float:
    squares = 0.0
    for vector in vectors:
        wide = vector if vector.itemsize >= 4 else vector.float()
        squares += abs(wide.vdot(wide).item())
    return math.sqrt(squares)


def _exact_norms(tensors: Sequence[torch.Tensor]) -> Reading:
    norms = torch.stack([_exact_norm(tensor.detach()).to(tensors[0].device) for tensor in tensors])
    return norms if is_asynchronous(norms) else norms.tolist()


def _exact_norm(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    norm: torch.Tensor = torch.linalg.vector_norm(tensor, dtype=torch.float64)
    if tensor.dtype == torch.float64:  # the only type whose squares can overflow a float64
        norm = torch.where(norm.isinf() & tensor.isfinite().all(), 1e300, norm)
    return norm
