"""Cheap, exact finiteness checks of many tensors, by way of their norm.

A reading is taken at once on the CPU. On an accelerator it stays there until it is fetched, so that all the
checks of one update can share a single synchronisation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from nanbench.probe.hooks import devices, torch_private, versions

Norms = list[float] | torch.Tensor
"""Norms whose hypot is the total norm. There is one for each tensor whenever any is not finite."""

# Below this size, a call per tensor costs more than copying them all into one.
_SMALL = 16_384
_WIDENED_AT_ONCE = 2**20
"""Elements of a 16-bit tensor. Widening a whole embedding table would raise the run's peak memory."""
_IN_FLOAT64 = {"dtype": torch.float64} if versions.foreach_norm_takes_a_dtype() else {}
_ORDINARY = frozenset({torch.Tensor, torch.nn.Parameter})


def is_asynchronous(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu


def read(tensors: Sequence[torch.Tensor], are_small: bool = False) -> Norms:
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


def read_number(number: torch.Tensor) -> Norms:
    """Read a tensor of one element, with its sign."""
    number = torch_private.local_part(number)
    if is_asynchronous(number):
        _require_float64(number)
        return number.detach().to(torch.float64, copy=True).reshape(1)
    return [float(number.item())]


def quick_norm(tensors: Sequence[torch.Tensor], are_small: bool) -> float:
    """Returns a norm that is finite only if every element is, but that may overflow on large finite elements."""
    if are_small:  # a reduction shares its code with the training's own, so it is in the processor's cache
        norm: float = torch.linalg.vector_norm(torch_private.flatten_dense_tensors(tensors)).item()
        return norm
    return _norm_of_vectors(_as_vectors(list(map(torch_private.local_part, tensors))))


def small(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether all are short, not sharded, and in a type that is precise enough for their norm."""
    return all(type(tensor) in _ORDINARY and tensor.numel() < _SMALL and tensor.itemsize >= 4 for tensor in tensors)


class RepeatedReader:
    """Reads the same long-lived tensors again and again, reusing flat views of them."""

    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._small: list[torch.Tensor] = []
        self._large: list[torch.Tensor] = []

    def read(self, tensors: Sequence[torch.Tensor]) -> Norms:
        if not tensors or is_asynchronous(tensors[0]):
            return read(tensors)
        if not _ORDINARY.issuperset(map(type, tensors)):
            tensors = list(map(torch_private.local_part, tensors))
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
        for wide in (vector,) if vector.itemsize >= 4 else map(torch.Tensor.float, vector.split(_WIDENED_AT_ONCE)):
            squares += abs(wide.vdot(wide).item())
    return math.sqrt(squares)


def _require_float64(tensor: torch.Tensor) -> None:
    if tensor.is_mps:
        raise devices.Unsupported("Training on MPS is not watched, because the checks need float64.")


def _exact_norms(tensors: Sequence[torch.Tensor]) -> Norms:
    """Returns each tensor's norm, with a number of operators that does not grow with theirs."""
    _require_float64(tensors[0])
    with torch.no_grad():
        dense, found = list(map(_dense_and_real, tensors)), dict[int, torch.Tensor]()
        for group in devices.alike(dense):
            together = _norms_of_alike([dense[index] for index in group]).to(dense[0].device)
            found.update(zip(group, together.unbind(), strict=True))
        norms = torch.stack([found[index] for index in range(len(dense))])
    return norms if is_asynchronous(norms) else norms.tolist()


def _dense_and_real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch_private.local_part(tensor)
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.numel() else tensor.new_zeros(1)  # an empty one has no largest element


def _norms_of_alike(tensors: list[torch.Tensor]) -> torch.Tensor:
    norms = torch.stack(torch_private.foreach_norm(tensors, 2, **_IN_FLOAT64))
    if norms.dtype == tensors[0].dtype:  # the squares may have overflowed, and then the largest element stands in
        norms = torch.where(norms.isinf(), torch.stack(torch_private.foreach_norm(tensors, math.inf)), norms)
    return norms.double()
