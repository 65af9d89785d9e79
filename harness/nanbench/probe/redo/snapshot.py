"""A bounded copy of the state that each redo starts from: the failure's variables, and the random generators."""

from __future__ import annotations

import contextlib
import ctypes
import random
import struct
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from itertools import islice
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from nanbench.probe.hooks.versions import global_bit_generator
from nanbench.probe.introspect.frames import Frames, Owner
from nanbench.probe.introspect.values import has_memory, is_plain_float_tensor, is_tensor, size_of
from nanbench.probe.introspect.variables import attributes

_MOST_OBJECTS = 20_000
_LONGEST_COPIED, _LONGEST_ENTERED = 100_000, 512
_LARGEST_ARRAY, _MOST_ELEMENTS = 2**18, 2**25
_DICTS: tuple[type, ...] = (dict, OrderedDict, defaultdict)
_INERT = (str, bytes, int, float, type(None), ModuleType, FunctionType, type)
# A loop's iteration may have several backward passes, as SAC's has three.
_KEPT = 4
_TWISTER = struct.Struct("625I")
RandomState = tuple[Any, bytes, bytes, list[tuple[Any, Any]], dict[torch.device, Any]]


class Snapshot:
    """Remembers the contents of the dicts, lists, objects and small arrays that are nearest to the roots.

    What lies beyond its limits, such as a replay buffer, keeps whatever a redo does to it. `weights` are copied
    whatever their size.
    """

    def __init__(self, roots: Iterable[Any], frames: Frames, weights: Iterable[torch.Tensor] = ()) -> None:
        self._containers: list[tuple[Any, Any]] = []
        self._arrays: list[tuple[Any, Any]] = [(weight, weight.detach().to("cpu", copy=True)) for weight in weights]
        pending, room = deque(roots), _MOST_ELEMENTS
        visited: dict[int, object] = {id(weight): weight for weight, _ in self._arrays}
        while pending and len(visited) < _MOST_OBJECTS:
            item = pending.popleft()
            kind = type(item)
            if issubclass(kind, _INERT) or id(item) in visited:
                continue
            visited[id(item)] = item
            if kind is np.ndarray or (is_tensor(item) and _is_dense(item)):
                if size_of(item) <= min(_LARGEST_ARRAY, room):
                    room -= size_of(item)
                    self._arrays.append((item, item.copy() if kind is np.ndarray else item.detach().clone()))
            elif kind in _DICTS or kind in (list, deque) or issubclass(kind, tuple):
                if not issubclass(kind, tuple) and len(item) <= _LONGEST_COPIED:
                    self._containers.append((item, dict(item) if kind in _DICTS else list(item)))
                own = [value for key, value in list(item.items()) if key != "__builtins__"] if kind in _DICTS else item
                pending.extend(islice(reversed(own), _LONGEST_ENTERED))
            elif kind is SimpleNamespace or any(frames.owner_of_class(b) is not Owner.PLUMBING for b in kind.__mro__):
                pending.append(attributes(item))

    def restore(self) -> None:
        for container, contents in self._containers:
            if type(container) in _DICTS:  # never emptied, since other threads may be reading it
                for key in container.keys() - contents.keys():
                    del container[key]
                container.update(contents)
            else:
                container.clear()
                container.extend(contents)
        for array, copy in self._arrays:
            with contextlib.suppress(RuntimeError, ValueError):  # read-only, or an expanded view
                (array if type(array) is np.ndarray else array.data)[...] = copy


def _is_dense(tensor: Any) -> bool:
    is_whole_numbers = tensor.dtype in (torch.int64, torch.int32, torch.bool) and type(tensor) is torch.Tensor
    is_stored = is_whole_numbers and tensor.layout is torch.strided and not tensor.is_meta and has_memory(tensor)
    return is_stored or is_plain_float_tensor(tensor)


class RandomStates:
    """Saves the states of torch's, numpy's and Python's own generators, and of `generators`.

    The two Mersenne twisters are read as bytes, because asking them for their states costs several per cent of a
    small update. That relies on their layout in memory, so one that does not look as expected is left out.
    """

    def __init__(self, generators: deque[Any]) -> None:
        self.recent: deque[RandomState] = deque(maxlen=_KEPT)
        self._generators, self._gpus = generators, set[torch.device]()
        self._numpy_twister = global_bit_generator(np)
        *key, position = random.getstate()[1]
        self._python = _memory(id(random._inst) + object.__basicsize__, [position, *key])
        self._numpy: Any = b""
        if isinstance(self._numpy_twister, np.random.MT19937):
            state: Any = self._numpy_twister.state["state"]
            self._numpy = _memory(self._numpy_twister.ctypes.state_address, [*state["key"], state["pos"]])
        self.save()

    def save(self, gpu: torch.device | None = None) -> None:
        """Save every state. A GPU's generator is among them once a loss has been on that device."""
        if gpu is not None:
            self._gpus.add(gpu)
        own = [(generator, generator.state) for generator in self._generators] if self._generators else []
        # Each is a seed and an offset, which are kept on the host.
        gpus = {device: torch.cuda.get_rng_state(device) for device in self._gpus} if self._gpus else {}
        self.recent.append((torch.default_generator.get_state(), bytes(self._python), bytes(self._numpy), own, gpus))

    def restore(self, state: RandomState) -> None:
        cpu, python, numpy, own, gpus = state
        torch.set_rng_state(cpu)
        for device, value in gpus.items():
            torch.cuda.set_rng_state(value, device)
        if python:
            position, *key = _TWISTER.unpack(python)
            random.setstate((random.Random.VERSION, (*key, position), None))
        if numpy:
            *key, position = _TWISTER.unpack(numpy)
            twister: Any = {"key": np.array(key, np.uint32), "pos": position}
            self._numpy_twister.state = {"bit_generator": "MT19937", "state": twister}
        for generator, value in own:
            generator.state = value


def _memory(address: int, expected: list[int]) -> Any:
    memory = (ctypes.c_char * _TWISTER.size).from_address(address)
    return memory if list(_TWISTER.unpack(bytes(memory))) == expected else b""
