"""Summarising an array's values, a few megabytes at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from nanbench.checkpoints.read.tree import Array, span
from nanbench.checkpoints.read.workspace import Allowance

_CHUNK = 2**19
# Masks that avoid -inf use -1e4, -1e9 or the type's lowest value.
MASK_FILL = -1e4

_Axes = tuple[tuple[int, int], ...]  # (stride, size), longest stride first


@dataclass(slots=True)
class Summary:
    """The counts and range of an array's values. A complex number counts as two values."""

    count: int = 0
    nan: int = 0
    posinf: int = 0
    neginf: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    only_mask_values: bool = True
    """Whether every value is 0, 1 or at most MASK_FILL."""

    @property
    def non_finite(self) -> int:
        return self.nan + self.posinf + self.neginf

    @property
    def largest(self) -> float | None:
        return max(abs(self.lowest), abs(self.highest)) if self.lowest <= self.highest else None


def summarise_all(arrays: Iterable[Array], scanning: Allowance) -> Iterator[Summary]:
    """Summarise each array, in order. Tied weights are read once, and the whole cost is charged before any reading."""
    listed = list(arrays)
    views = [(array.data, array.dtype, array.shape, array.strides) for array in listed]
    distinct = dict(zip(views, listed, strict=True))
    for array in distinct.values():
        scanning.spend(max(_count(_axes(array)), array.data.size // array.dtype.size) if array.count else 0)
    summaries = {view: summarise(array) for view, array in distinct.items()}
    return (summaries[view] for view in views)


def summarise(array: Array) -> Summary:
    summary = Summary()
    if array.count == 0:
        return summary
    axes = _axes(array)
    repeats = array.count // _count(axes)
    with np.errstate(all="ignore"):
        for values in _chunks(array, 0, axes):
            _include(summary, values, repeats)
    return summary


def _axes(array: Array) -> _Axes:
    """Returns the axes that have to be read, in any order. An expanded axis only repeats values, so it is left out."""
    pairs = zip(array.strides, array.shape, strict=True)
    return tuple(sorted(((stride, size) for stride, size in pairs if stride and size > 1), reverse=True))


def _count(axes: _Axes) -> int:
    return math.prod(size for _, size in axes)


def _chunks(array: Array, offset: int, axes: _Axes) -> Iterator[NDArray[Any]]:
    shape, strides = tuple(size for _, size in axes), tuple(stride for stride, _ in axes)
    length = span(shape, strides)
    if max(length, _count(axes)) <= _CHUNK:
        raw = array.data.part(offset * array.dtype.size, length * array.dtype.size).read()
        rows = array.dtype.decode(raw, array.big_endian)
        steps = (*(stride * rows.strides[0] for stride in strides), rows.itemsize)
        yield as_strided(rows, (*shape, rows.shape[1]), steps, writeable=False)
        return
    (stride, size), *inner = axes
    for start, part in ((0, size // 2), (size // 2, size - size // 2)):
        yield from _chunks(array, offset + start * stride, ((stride, part), *inner) if part > 1 else (*inner,))


def _include(summary: Summary, values: NDArray[Any], repeats: int) -> None:
    summary.count += values.size * repeats
    lowest, highest = float(values.min()), float(values.max())
    if not (math.isfinite(lowest) and math.isfinite(highest)):
        summary.nan += int(np.count_nonzero(np.isnan(values))) * repeats
        summary.posinf += int(np.count_nonzero(values == np.inf)) * repeats
        summary.neginf += int(np.count_nonzero(values == -np.inf)) * repeats
        finite = values[np.isfinite(values)]
        lowest, highest = float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))
    summary.lowest, summary.highest = min(summary.lowest, lowest), max(summary.highest, highest)
    if summary.only_mask_values:
        summary.only_mask_values = bool(((values == 0) | (values == 1) | (values <= MASK_FILL)).all())
