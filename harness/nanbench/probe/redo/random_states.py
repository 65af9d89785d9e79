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
RandomState = tuple[Any, bytes, bytes, list[tuple[Any, Any]], dict[torch.device, Any]]


class RandomStates:
    """Saves the states of torch's, numpy's and Python's own generators, and of `generators`.

    The two Mersenne twisters are read as bytes, because asking them for their states costs several per cent of a
    small update. That relies on their layout in memory, so one that does not look as expected is left out.
    """

    def __init__(self, generators: deque[Any]) -> None:
        self.recent: deque[RandomState] = deque(maxlen=_KEPT)
        self._generators, self._gpus = generators, set[torch.device]()
        # np.random.get_bit_generator() does this from numpy 1.24 on.
        self._numpy_twister = np.random.rand.__self__._bit_generator  # type: ignore[attr-defined]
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
