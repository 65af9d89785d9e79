"""Labels on Python objects: floats, numpy arrays, and library objects that may hold them."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import numpy as np

from nanbench.probe.trace.labels import Label

_REMEMBERED = 4096


class Tags:
    """Holds the labels of recent Python objects by identity, and so keeps those alive.

    An array shares its label with its views.
    """

    def __init__(self) -> None:
        self._tags: OrderedDict[int, tuple[Any, Label]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._tags)

    def get(self, value: object) -> Label | None:
        key = id(_owner(value))
        if key not in self._tags:
            return None
        self._tags.move_to_end(key)
        return self._tags[key][1]

    def set(self, value: object, label: Label) -> None:
        owner = _owner(value)
        self._tags[id(owner)] = (owner, label)
        self._tags.move_to_end(id(owner))
        if len(self._tags) > _REMEMBERED:
            self._tags.popitem(last=False)

    def at(self, address: int) -> Label | None:
        """Returns the label of the array whose memory a tensor shares."""
        for owner, label in reversed(self._tags.values()):
            if type(owner) is np.ndarray and 0 <= address - owner.ctypes.data < owner.nbytes:
                return label
        return None


def _owner(value: Any) -> Any:
    while issubclass(type(value), np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value
