"""`nanbench.watch()`: stop at the first poisoned update, before it reaches the weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nanbench.errors import NonFiniteError
from nanbench.probe.observation import Harm, Observation, Replay
from nanbench.probe.observer import Observer
from nanbench.probe.parameters import parameters_of


@contextmanager
def watch(trace: bool = False) -> Iterator[Observation]:
    """Raise `NonFiniteError` from `optimizer.step()`, with the weights and optimizer state as they were before it.

    With `trace`, which is several times slower, the error also names the origin. Yields what the detectors see.
    """
    observer = Observer(Observation(), Replay() if trace else None)
    guard = _Guard(observer)
    try:
        yield observer.monitor.seen
    except NonFiniteError:
        raise
    except Exception as error:
        harm = guard.close(error)
        if harm:
            raise NonFiniteError(harm) from error
        raise
    else:
        harm = guard.close(None)
        if harm and harm.is_confirmed:
            raise NonFiniteError(harm)
    finally:
        observer.monitor.stop()


class _Guard:
    """Bad gradients are refused. A step that makes poison out of good ones, as Adam can in float16, is undone."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._monitor = observer, observer.monitor
        self._stepping: Any = None
        self._tensors: list[torch.Tensor] = []
        self._copies: list[torch.Tensor] = []
        self._state: dict[torch.Tensor, Any] = {}
        self._is_closing = False
        self._monitor.on_harm.append(self._refuse)
        observer.start()
        self._training = observer.watch_torch(search_heap=True)
        self._training.guard = self._before_step

    def close(self, error: Exception | None) -> Harm | None:
        self._is_closing = True
        self._observer.close(error)
        return self._monitor.seen.harm

    def _before_step(self, optimizer: Any) -> None:
        self._stepping = None
        if self._training.refuse_bad_gradients(optimizer):
            self._monitor.stamp(self._monitor.progress.updates + 1)
        if self._monitor.seen.harm:  # the caller caught the first error and went on
            raise NonFiniteError(self._monitor.seen.harm)
        with self._monitor.untraced(), torch.no_grad():
            self._remember(optimizer)

    def _remember(self, optimizer: Any) -> None:
        self._state = {key: dict(state) for key, state in optimizer.state.items() if isinstance(state, dict)}
        moments = [v for state in self._state.values() for v in state.values() if isinstance(v, torch.Tensor)]
        tensors = [*parameters_of(optimizer), *moments]
        if len(tensors) == len(self._tensors) and all(
            now is was and (now.dtype, now.device, now.shape) == (copy.dtype, copy.device, copy.shape)
            for now, was, copy in zip(tensors, self._tensors, self._copies, strict=True)
        ):
            torch._foreach_copy_(self._copies, tensors)
        else:
            self._tensors, self._copies = tensors, [tensor.detach().clone() for tensor in tensors]
        self._stepping = optimizer

    def _refuse(self, harm: Harm) -> None:
        if self._is_closing:
            return
        if self._stepping is not None:
            with torch.no_grad():
                torch._foreach_copy_(self._tensors, self._copies)
            for key in [key for key, state in self._stepping.state.items() if isinstance(state, dict)]:
                del self._stepping.state[key]
            self._stepping.state.update(self._state)
        raise NonFiniteError(harm)
