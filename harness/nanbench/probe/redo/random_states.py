"""The random generators' states after the last few backward passes, so that a redo can draw the same numbers."""

from __future__ import annotations

import ctypes
import random
import struct
from collections import deque
from typing import Any

import numpy as np
import torch

# A loop's iteration may have several backward passes, as SAC's has three.
_KEPT = 4
_TWISTER = struct.Struct("625I")
RandomState = tuple[Any, bytes, bytes, list[tuple[Any, Any]], Any]


class RandomStates:
    """Saves the states of torch's, numpy's and Python's own generators, and of `generators`.

    The two Mersenne twisters are read as bytes, because asking them for their states costs several per cent of a
    small update. That relies on their layout in memory, so one that does not look as expected is left out.
    """

    def __init__(self, generators: deque[Any]) -> None:
        self.recent: deque[RandomState] = deque(maxlen=_KEPT)
        self._generators, self._numpy_twister = generators, np.random.get_bit_generator()  # type: ignore[attr-defined]
        *key, position = random.getstate()[1]
        self._python = _memory(id(random._inst) + object.__basicsize__, [position, *key])
        self._numpy: Any = b""
        if isinstance(self._numpy_twister, np.random.MT19937):
            state: Any = self._numpy_twister.state["state"]
            self._numpy = _memory(self._numpy_twister.ctypes.state_address, [*state["key"], state["pos"]])
        self.save()

    def save(self, on_gpu: bool = False) -> None:
        own = [(generator, generator.state) for generator in self._generators] if self._generators else []
        gpu = torch.cuda.get_rng_state() if on_gpu else None  # a seed and an offset, which are kept on the host
        self.recent.append((torch.default_generator.get_state(), bytes(self._python), bytes(self._numpy), own, gpu))

    def restore(self, state: RandomState) -> None:
        cpu, python, numpy, own, gpu = state
        torch.set_rng_state(cpu)
        if gpu is not None:
            torch.cuda.set_rng_state(gpu)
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
