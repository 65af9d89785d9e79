"""`nanbench.watch()`, which stops at the first poisoned update, before it reaches the weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nanbench.errors import NonFiniteError
from nanbench.probe.core import Probe
from nanbench.probe.data.observation import Harm, Observation, Replay
from nanbench.probe.data.outcome import judge
from nanbench.probe.detect.ledger import Ledger
from nanbench.probe.introspect import torch_private
from nanbench.probe.introspect.parameters import parameters_of


@contextmanager
def watch(trace: bool = False) -> Iterator[Observation]:
    """Raise `NonFiniteError` from `optimizer.step()`, with the weights and optimizer state as they were before it.

    With `trace`, which is several times slower, the error also names the origin. Yields what the detectors see.
    """
    probe = Probe(Ledger(replay=Replay() if trace else None))
    with probe.undo:
        probe.undo.callback(probe.tracer.stop)
        probe.watch_numpy()
        guard = _Guard(probe)
        try:
            yield probe.ledger.observation
        except NonFiniteError:
            raise
        except Exception as error:
            guard.close(error)
            raise
        guard.close(None)


class _Guard:
    """Refuses bad gradients, and undoes a step that makes poison out of good ones, as Adam can in float16."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._stepping: Any = None
        """The optimizer whose step is in progress."""
        self._tensors: list[torch.Tensor] = []
        self._copies: list[torch.Tensor] = []
        self._state: dict[torch.Tensor, Any] = {}
        probe.ledger.on_harm.append(self._refuse)
        probe.on_update.append(self._keep_step)
        probe.watch_torch().guard = self._before_step

    def close(self, error: Exception | None) -> None:
        """Close the run, and raise if it was harmed."""
        self._probe.ledger.on_harm.remove(self._refuse)
        self._probe.close(error)
        outcome = judge([self._probe.ledger.observation])
        if outcome.harm and outcome.is_harmed:
            raise NonFiniteError(outcome.harm) from error

    def _before_step(self, optimizer: Any) -> None:
        if harm := self._probe.ledger.observation.harm:  # the caller caught the first error and went on
            raise NonFiniteError(harm)
        with self._probe.tracer.paused(), torch.no_grad():
            self._remember(optimizer)

    def _remember(self, optimizer: Any) -> None:
        self._state = {key: dict(state) for key, state in optimizer.state.items() if isinstance(state, dict)}
        moments = [v for state in self._state.values() for v in state.values() if isinstance(v, torch.Tensor)]
        tensors = [*parameters_of(optimizer), *moments]
        if len(tensors) == len(self._tensors) and all(
            now is was and (now.dtype, now.device, now.shape) == (copy.dtype, copy.device, copy.shape)
            for now, was, copy in zip(tensors, self._tensors, self._copies, strict=True)
        ):
            torch_private.foreach_copy(self._copies, tensors)
        else:
            self._tensors, self._copies = tensors, [tensor.detach().clone() for tensor in tensors]
        self._stepping = optimizer

    def _keep_step(self) -> None:
        self._stepping = None

    def _refuse(self, harm: Harm) -> None:
        if self._stepping is not None:
            with torch.no_grad():
                torch_private.foreach_copy(self._tensors, self._copies)
            for key in [key for key, state in self._stepping.state.items() if isinstance(state, dict)]:
                del self._stepping.state[key]
            self._stepping.state.update(self._state)
        raise NonFiniteError(harm)
