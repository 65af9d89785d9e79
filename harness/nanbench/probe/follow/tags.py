"""Labels on Python objects, and on the values that went into library code, which is not followed line by line."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from nanbench.probe.follow.labels import Label
from nanbench.probe.introspect.values import is_plain_float_tensor, is_tensor

_REMEMBERED = 4096
_MOST_CANDIDATES = 64


class Tags:
    """Holds the labels of recent Python objects by identity, and keeps alive only the numbers among them.

    An array or a tensor shares its label with its views.
    """

    def __init__(self, earlier: Tags | None = None) -> None:
        self._tags: OrderedDict[int, tuple[Callable[[], Any], Label]] = OrderedDict(
            earlier.entries() if earlier else ()
        )

    def __bool__(self) -> bool:
        return bool(self._tags)

    def entries(self) -> list[tuple[int, tuple[Callable[[], Any], Label]]]:
        return list(self._tags.items())

    def get(self, value: object) -> Label | None:
        owner = _owner(value)
        entry = self._tags.get(id(owner))
        if entry is None or entry[0]() is not owner:
            return None
        self._tags.move_to_end(id(owner))
        return entry[1]

    def set(self, value: object, label: Label) -> None:
        owner = _owner(value)
        self._tags[id(owner)] = (ref(owner) if type(owner).__weakrefoffset__ else lambda: owner, label)
        self._tags.move_to_end(id(owner))
        if len(self._tags) > _REMEMBERED:
            self._tags.popitem(last=False)

    def of_memory(self, tensor: Any) -> Label | None:
        """Returns the label of a tensor, or of the array whose memory it shares."""
        for reference, label in reversed(self._tags.values()):
            if type(owner := reference()) is np.ndarray and 0 <= tensor.data_ptr() - owner.ctypes.data < owner.nbytes:
                return label
        return self.get(tensor)


def _owner(value: Any) -> Any:
    if is_tensor(value) and is_plain_float_tensor(value):
        return value.untyped_storage()
    while issubclass(type(value), np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value


class PossibleSource(NamedTuple):
    label: Label
    shape: tuple[int, ...] | None
    """The value's shape, or None for an object that was given the value and may have kept it."""


class PossibleSources:
    """Labels that a value coming out of a library may have. It keeps one for each source, so that it stays small."""

    def __init__(self) -> None:
        self._candidates: dict[object, PossibleSource] = {}

    def add(self, candidate: PossibleSource) -> None:
        operation = candidate.label.birth.operation
        key = (
            operation.op,
            operation.location.user,
            operation.location.library,
            candidate.label.value,
            candidate.shape,
        )
        if key not in self._candidates and len(self._candidates) >= _MOST_CANDIDATES:
            del self._candidates[next(iter(self._candidates))]
        self._candidates.setdefault(key, candidate)

    def all(self) -> list[PossibleSource]:
        return list(self._candidates.values())


def best_match(candidates: Iterable[PossibleSource], value: str, shape: tuple[int, ...]) -> Label | None:
    """Returns the label that best fits a value of this kind and shape.

    An infinity can become NaN, but not the reverse.
    """
    possible = [candidate for candidate in candidates if value == "nan" or candidate.label.value != "nan"]

    def distance(candidate: PossibleSource) -> tuple[object, ...]:
        unlike = candidate.shape is None or not _alike(candidate.shape, shape)
        return candidate.shape is None, unlike, *candidate.label.rank

    return min(possible, key=distance).label if possible else None


def _alike(given: tuple[int, ...], seen: tuple[int, ...]) -> bool:
    """Whether one shape could have become the other by stacking or batching, which change leading dimensions only."""
    if len(given) <= 1 and len(seen) <= 1:
        return True
    return given[-1:] == seen[-1:] or (not given and seen[-1:] == (1,))
