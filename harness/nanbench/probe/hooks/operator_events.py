"""Hearing the calls of one of torch's operators, however they are spelled, with no change to any Python name.

A patched function would be unknown to TorchScript, torch.compile and the tables of tensor subclasses. So the hook is
a kernel in torch's dispatcher, below all of those and below autograd.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack

import torch

from nanbench.probe.hooks import torch_private, versions

OperatorListener = Callable[[torch.Tensor], object]


class _Kernel:
    def __init__(self, name: str) -> None:
        self.listeners: tuple[OperatorListener, ...] = ()
        self.remove = torch_private.add_kernel(name, self._tell)

    def _tell(self, first: torch.Tensor) -> None:
        for listener in self.listeners:
            listener(first)


_kernels: dict[str, _Kernel] = {}


def listen(undo: ExitStack, name: str, listener: OperatorListener) -> None:
    """Call `listener` with the first argument of each call of an operator such as "max.dim", before it runs."""
    if not versions.kernels_can_pass_a_call_on():
        return
    kernel = _kernels[name] = _kernels.get(name) or _Kernel(name)

    def leave() -> None:
        kernel.listeners = tuple(each for each in kernel.listeners if each is not listener)
        if not kernel.listeners and threading.active_count() == 1:  # another thread may be inside it
            _kernels.pop(name).remove()

    kernel.listeners += (listener,)
    undo.callback(leave)
