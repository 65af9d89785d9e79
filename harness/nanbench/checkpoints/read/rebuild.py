"""Recognising tensors, arrays and containers among inert nodes, by the names of their rebuild functions."""

import codecs
from dataclasses import replace
from typing import Any

import numpy as np

from nanbench.checkpoints.read import dtypes
from nanbench.checkpoints.read.formats import looks_readable, read_part
from nanbench.checkpoints.read.rllib_files import PACKED_ARRAY_PREFIX, unpack_array
from nanbench.checkpoints.read.tree import Array, Global, LongText, Node, Storage, Unread, dense, sizes, span
from nanbench.checkpoints.read.workspace import Refused, Region, Workspace

# Shorter byte strings are identifiers, dates and the like.
_SHORTEST_OPAQUE = 256
_LONGEST_PACKED_TEXT = 2**26
# Calls into these return nothing that their arguments do not show.
_PLAIN_PACKAGES = frozenset(
    {"collections", "copyreg", "datetime", "decimal", "gym", "gymnasium", "numpy", "packaging", "pathlib"}
    | {"argparse", "random", "ray", "stable_baselines3", "torch", "types"}
)
_PLAIN_BUILTINS = frozenset({"set", "frozenset", "list", "tuple", "dict", "slice", "range", "complex", "getattr"})


class Rebuilder:
    """Gives each value its simplest meaning, once."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._known: dict[int, tuple[object, object]] = {}  # holds the value, so that its id is not reused
        self.calls_not_run: dict[str, None] = {}

    def __call__(self, value: object) -> Any:
        if value is None or type(value) in (int, bool):
            return None
        if id(value) not in self._known:
            self._known[id(value)] = (value, self._meaning(value))
        return self._known[id(value)][1]

    def _meaning(self, value: object) -> object:
        match value:
            case float():
                return self._numbers([value], ())
            case list() | tuple() if _is_numbers(value):
                return self._numbers(value, (len(value),))
            case Node(maker=Global() as maker):
                return self._object(value, maker)
            case Storage(dtype, data, big_endian):
                return dense(data, dtype, (data.size // dtype.size,), big_endian)
            case str() if value.startswith(PACKED_ARRAY_PREFIX):
                return unpack_array(value, self._workspace)
            case LongText(utf8) if utf8.head(2) == PACKED_ARRAY_PREFIX.encode():
                found = unpack_array(utf8.head(_LONGEST_PACKED_TEXT), self._workspace)
                return found or Unread("compressed data in an unknown format")
            case bytes():
                return self._embedded(Region.of(value))
            case Region():
                return self._embedded(value)
        return value

    def _numbers(self, values: list[Any] | tuple[Any, ...], shape: tuple[int, ...]) -> Array:
        data = Region.of(np.array(values, "<f8").tobytes())
        return replace(dense(data, dtypes.BY_NAME["float64"], shape), is_plain=True)

    def _embedded(self, region: Region) -> object:
        """Read bytes inside a checkpoint, which are often another checkpoint that was saved into a buffer."""
        if looks_readable(region.head(16)):
            try:
                return Node(args=(read_part("", region, self._workspace).root,))
            except Refused as refusal:
                return Unread(f"embedded data: {refusal}") if region.size >= _SHORTEST_OPAQUE else None
        return Unread(f"{region.size:,} bytes in an unknown format") if region.size >= _SHORTEST_OPAQUE else None

    def _object(self, node: Node, maker: Global) -> object:
        package = maker.module.partition(".")[0]
        if "cloudpickle" in maker.module:
            return None  # a function or a class, saved by value
        if package == "numpy":
            return self._numpy(node, maker)
        if package == "torch" and maker.name.startswith(("_rebuild", "_load_from_bytes")):
            return self._torch(node, maker)
        if (data := self._bytes(node)) is not None:
            return self._embedded(data)
        is_plain = package in _PLAIN_PACKAGES or (package == "builtins" and maker.name in _PLAIN_BUILTINS)
        if node.called and not is_plain:
            self.calls_not_run[str(maker)] = None
        return node

    def _torch(self, node: Node, maker: Global) -> object:
        match maker.name, node.args:
            case "_rebuild_tensor_v3", (storage, offset, shape, strides, grad, _, Global(name=name), *_):
                if name not in dtypes.BY_NAME:
                    return Unread(f"unknown element type {name}")
                return self._view(storage, offset, shape, strides, grad, dtypes.BY_NAME[name])
            case "_rebuild_tensor_v2", (storage, offset, shape, strides, grad, *_):
                return self._view(storage, offset, shape, strides, grad)
            case "_rebuild_tensor", (storage, offset, shape, strides):
                return self._view(storage, offset, shape, strides, False)
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (data, *_):
                tensor = self(data)
                return replace(tensor, is_parameter=True) if isinstance(tensor, Array) else tensor
            case "_rebuild_from_type_v2" | "_rebuild_from_type", (Global() as inner, _, tuple(args), state):
                if inner.name == "_rebuild_wrapper_subclass":  # its tensors are its attributes
                    return Node(state=state)
                return self(Node(inner, args, called=True))
            case "_rebuild_sparse_tensor", (_, (_, values, Node(maker=Global(name="Size")), *_)):
                return self(values)
            case "_rebuild_sparse_tensor", (_, (_, _, values, _)):
                return self(values)
            case "_rebuild_qtensor", (_, _, _, _, (_, scale, *_), *_):  # integers times a scale
                tensor = self(scale)
                return replace(tensor, is_plain=False) if isinstance(tensor, Array) else tensor
            case "_rebuild_nested_tensor", (data, *_):
                return self(data)
            case "_rebuild_device_tensor_from_numpy" | "_rebuild_device_tensor_from_cpu_tensor", (data, *_):
                return self(data)
            case "_rebuild_meta_tensor_no_storage", _:
                return Unread("a meta tensor, saved without its values")
            case "_load_from_bytes", (data,) if region := self._bytes(data):  # a tensor in a plain pickle
                return self(read_part("", region, self._workspace).root)
        return Unread(f"a tensor made by {maker}")

    def _view(
        self,
        storage: object,
        offset: object,
        shape: object,
        strides: object,
        requires_grad: object,
        dtype: dtypes.Dtype | None = None,
    ) -> Array:
        whole = self(storage)
        dimensions, steps, (start,) = sizes(shape), sizes(strides), sizes((offset,))
        if not isinstance(whole, Array) or len(dimensions) != len(steps):
            raise Refused("damaged: a tensor has no storage, or the wrong number of strides")
        dtype = dtype or whole.dtype
        length = span(dimensions, steps)
        data = whole.data.part(start * dtype.size if length else 0, length * dtype.size)
        return Array(data, dtype, dimensions, steps, whole.big_endian, requires_grad is True)

    def _numpy(self, node: Node, maker: Global) -> object:
        match maker.name, node.args, node.state:
            case "_reconstruct", _, (_, shape, dtype, _, data):
                return self._ndarray(data, dtype, shape)
            case "_frombuffer", (data, dtype, shape, *_), _:
                return self._ndarray(data, dtype, shape)
            case "_mareconstruct", _, (_, shape, dtype, _, data, *_):
                return self._ndarray(data, dtype, shape)
            case "scalar", (dtype, data), _:
                value = self._ndarray(data, dtype, ())
                return replace(value, is_plain=True) if isinstance(value, Array) else value
        return None if maker.name == "dtype" or maker.module.startswith("numpy.random") else node

    def _ndarray(self, data: object, dtype: object, shape: object) -> object:
        match dtype:
            case Node(args=(str(code), *_), state=(_, order, *_)):
                if code.startswith("O"):
                    return Node(args=(data,))
                if code.startswith(("U", "S", "M", "m")):
                    return None
                if code in dtypes.BY_NUMPY_CODE and (region := self._bytes(data)):
                    return dense(region, dtypes.BY_NUMPY_CODE[code], shape, order == ">")
        return Unread("a numpy array of records or of an unknown element type")

    def _bytes(self, value: object) -> Region | None:
        match value:
            case Region():
                return value
            case bytes():
                return Region.of(value)
            case Node(maker=Global("builtins", "bytes" | "bytearray"), args=args):
                return self._bytes(args[0] if args else b"")
            # Protocol 2, which torch.save uses, has no instruction for bytes.
            case Node(maker=Global("_codecs", "encode"), args=(text, "latin1")):
                try:
                    if isinstance(text, LongText):
                        pieces = codecs.iterdecode(text.utf8.blocks(), "utf-8")
                        return self._workspace.spill(piece.encode("latin-1") for piece in pieces)
                    if isinstance(text, str):
                        return Region.of(text.encode("latin-1"))
                except UnicodeError:
                    raise Refused("damaged: an array's bytes are not validly encoded") from None
        return None


def _is_numbers(values: list[Any] | tuple[Any, ...]) -> bool:
    return any(type(value) is float for value in values) and all(
        type(value) is float or (type(value) is int and abs(value) < 2**63) for value in values
    )
