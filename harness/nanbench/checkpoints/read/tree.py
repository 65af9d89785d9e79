"""The inert values that every format is read into."""

import math
from dataclasses import dataclass, field
from typing import Any

from nanbench.checkpoints.read.dtypes import Dtype
from nanbench.checkpoints.read.workspace import MOST_DIMENSIONS, Refused, Region


@dataclass(frozen=True, slots=True)
class Global:
    """The name of a class or function. It is never imported."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """A dict, or an object that was not built: what would have made it, and what it would have been given."""

    maker: object = None
    args: tuple[Any, ...] = ()
    called: bool = False
    """Whether `maker` would be called, as opposed to a class whose attributes would be filled in."""
    state: Any = None
    items: list[Any] = field(default_factory=list)
    # Not a dict: hashing a crafted key can take for ever or overflow the stack.
    pairs: list[tuple[Any, Any]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class LongText:
    utf8: Region


@dataclass(frozen=True, slots=True)
class Unread:
    reason: str


@dataclass(eq=False, slots=True)
class Storage:
    dtype: Dtype
    data: Region
    big_endian: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Array:
    data: Region
    dtype: Dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The step along each axis, in elements."""
    big_endian: bool = False
    requires_grad: bool = False
    is_parameter: bool = False
    is_plain: bool = False
    """Whether the array is made of Python or numpy scalars, and so is not counted as a tensor."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)


def sizes(value: object) -> tuple[int, ...]:
    if (
        isinstance(value, tuple | list)
        and len(value) <= MOST_DIMENSIONS
        and all(type(size) is int and 0 <= size < 2**63 for size in value)
    ):
        return tuple(value)
    raise Refused("damaged: a tensor has an impossible shape")


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Returns the number of elements from a view's first to its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def dense(data: Region, dtype: Dtype, shape: object, big_endian: bool = False) -> Array:
    dimensions = sizes(shape)
    if math.prod(dimensions) * dtype.size != data.size:
        raise Refused("damaged: a tensor's shape does not match its data")
    strides = tuple(math.prod(dimensions[axis + 1 :]) for axis in range(len(dimensions)))
    return Array(data, dtype, dimensions, strides, big_endian)
