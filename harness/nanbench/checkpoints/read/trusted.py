"""Loading a part with torch or pickle, which runs whatever code it names. Only for `--trust`."""

import pickle
import sys
import types
import warnings
from collections import deque
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nanbench.checkpoints.read import dtypes
from nanbench.checkpoints.read.formats import TORCH, Part
from nanbench.checkpoints.read.rebuild import Rebuilder
from nanbench.checkpoints.read.tree import Array, Global, LongText, Node, Storage, Unread, dense
from nanbench.checkpoints.read.workspace import Region

_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
_INERT = (Array, Global, LongText, Node, Region, Storage, Unread, float, str, bytes, list, tuple)


def load(part: Part) -> object:
    # Anything that the file's code prints would spoil --json.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        if part.format == TORCH:
            return torch.load(part.region.stream(), map_location="cpu", weights_only=False)
        return pickle.load(part.region.stream())


class LiveRebuilder(Rebuilder):
    """Describes real objects in the same terms as inert ones."""

    def _meaning(self, value: object) -> object:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if isinstance(value, _INERT):
            return super()._meaning(value)
        if isinstance(value, _CODE):
            return None
        self._workspace.objects.spend(1)
        kind = type(value)
        node = Node(Global(kind.__module__, kind.__name__), state=_attributes(value))
        if isinstance(value, Mapping):
            node.pairs = list(value.items())
        elif isinstance(value, deque | set | frozenset):
            node.items = list(value)
        return node

    def _tensor(self, tensor: torch.Tensor) -> object:
        try:
            data = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach()
            if data.is_nested or data.layout is not torch.strided:
                data = data.coalesce().values() if data.is_sparse else data.values()
            dtype = dtypes.BY_NAME[str(data.dtype).removeprefix("torch.")]
            flat = data.cpu().resolve_conj().resolve_neg().reshape(-1).clone(memory_format=torch.contiguous_format)
            raw = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        except (KeyError, RuntimeError, TypeError):
            return Unread(f"a {type(tensor).__name__} of {tensor.dtype} whose values torch does not give")
        array = self._dense(raw, dtype, tuple(data.shape), sys.byteorder == "big")
        return replace(array, is_parameter=isinstance(tensor, torch.nn.Parameter))

    def _array(self, value: Any) -> object:
        code = value.dtype.str
        if value.dtype.names:
            return Node(pairs=[(name, value[name]) for name in value.dtype.names])
        if value.dtype.kind == "O":
            return list(value.flat)
        if value.dtype.kind in "fc" and code[1:] not in dtypes.BY_NUMPY_CODE:
            return self._array(value.astype(np.float64 if value.dtype.kind == "f" else np.complex128))
        if code[1:] not in dtypes.BY_NUMPY_CODE:
            return None
        array = self._dense(value.tobytes(), dtypes.BY_NUMPY_CODE[code[1:]], value.shape, code[0] == ">")
        return replace(array, is_plain=isinstance(value, np.generic))

    def _dense(self, raw: bytes, dtype: dtypes.Dtype, shape: tuple[int, ...], big_endian: bool) -> Array:
        self._workspace.scanning.grant(len(raw))
        return dense(Region.of(raw), dtype, shape, big_endian)


def _attributes(value: object) -> object:
    """Returns `__dict__` and slots without asking the class, whose own `__getstate__` is what hid the data."""
    try:
        return object.__getstate__(value)
    except TypeError:
        return None
