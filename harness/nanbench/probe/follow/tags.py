"""Labels on Python objects: floats, numpy arrays, whole tensors, and objects that may hold them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from nanbench.probe.follow.labels import Label
from nanbench.probe.introspect.values import is_plain_float_tensor, is_tensor

_REMEMBERED = 4096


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
