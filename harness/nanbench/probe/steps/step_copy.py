"""A copy of an optimizer's weights and state, for undoing a step that makes poison out of finite gradients."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nanbench.probe.hooks import devices, torch_private
from nanbench.probe.introspect.parameters import parameters_of


class StepCopy:
    """Holds what one step is about to change. Its memory is used again for the next step, where that fits."""

    def __init__(self) -> None:
        self.optimizer: Any = None
        """The optimizer whose step is in progress, or None once the step has been kept."""
        self._tensors: list[torch.Tensor] = []
        self._copies: list[torch.Tensor] = []
        self._state: dict[torch.Tensor, Any] = {}

    @torch.no_grad()
    def take(self, optimizer: Any) -> None:
        self._state = _shallow_copy(optimizer.state)
        moments = [v for state in self._state.values() for v in state.values() if isinstance(v, torch.Tensor)]
        tensors = [part for each in (*parameters_of(optimizer), *moments) for part in torch_private.plain_parts(each)]
        if len(tensors) == len(self._tensors) and all(
            now is was and (now.dtype, now.device, now.shape) == (copy.dtype, copy.device, copy.shape)
            for now, was, copy in zip(tensors, self._tensors, self._copies, strict=True)
        ):
            _copy(self._copies, tensors)
        else:
            self._tensors, self._copies = tensors, [tensor.detach().clone() for tensor in tensors]
        self.optimizer = optimizer

    def keep_step(self) -> None:
        self.optimizer = None

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Undo the step for a while, and then leave everything as the step did."""
        after = StepCopy()
        after.take(self.optimizer)
        self.undo_step()
        try:
            yield
        finally:
            after.undo_step()

    @torch.no_grad()
    def undo_step(self) -> None:
        if self.optimizer is not None:
            # By way of .data, so that a graph which has saved a weight can still be used.
            _copy([tensor.data for tensor in self._tensors], self._copies)
            for key in [key for key, state in self.optimizer.state.items() if isinstance(state, dict)]:
                del self.optimizer.state[key]
            self.optimizer.state.update(_shallow_copy(self._state))


def _shallow_copy(states: dict[torch.Tensor, Any]) -> dict[torch.Tensor, Any]:
    """Returns a copy of an optimizer's dicts and lists. L-BFGS changes the lists of its history in place."""
    return {
        key: {name: list(value) if type(value) is list else value for name, value in state.items()}
        for key, state in states.items()
        if isinstance(state, dict)
    }


def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    for group in devices.alike(targets):  # Adam keeps its step counts on the CPU
        torch_private.foreach_copy([targets[index] for index in group], [sources[index] for index in group])
