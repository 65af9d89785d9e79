"""`nanbench.watch()`, which stops at the first poisoned update, before it reaches the weights."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nanbench.errors import DivergenceWarning, NonFiniteError
from nanbench.probe.core import Probe
from nanbench.probe.data.causes import EarlyWarning
from nanbench.probe.data.observation import Harm, Observation, Replay
from nanbench.probe.data.outcome import judge
from nanbench.probe.detect.guard import StepGuard
from nanbench.probe.detect.ledger import Ledger
from nanbench.probe.introspect.step_copy import StepCopy


@contextmanager
def watch(trace: bool = False) -> Iterator[Observation]:
    """Raise `NonFiniteError` from `optimizer.step()`, with the weights and optimizer state as they were before it.

    With `trace`, which is several times slower, the error also names the origin. Yields what the detectors see.
    A value that is heading for its limit, or a NaN that decides a comparison, gets a `DivergenceWarning`.
    Training that cannot be watched goes on as it is, with a `RuntimeWarning`.
    """
    probe = Probe(Ledger(replay=Replay() if trace else None))
    with probe.undo:
        probe.undo.callback(probe.tracer.stop)
        probe.ledger.on_warning.append(_warn)
        probe.ledger.on_news.append(_tell_once_if_unwatched(probe.ledger.observation))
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


def _warn(warning: EarlyWarning) -> None:
    warnings.warn_explicit(warning.message, DivergenceWarning, warning.file, warning.line)


def _tell_once_if_unwatched(observation: Observation) -> Callable[[], None]:
    tell = functools.cache(lambda reason: warnings.warn_explicit(reason, RuntimeWarning, "nanbench.watch()", 0))
    return lambda: tell(observation.unwatched) if observation.unwatched else None


class _Guard(StepGuard):
    """Refuses bad gradients, and undoes a step that makes poison out of good ones, as Adam can in float16."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._copy = probe, StepCopy()
        probe.ledger.on_harm.append(self._refuse)
        probe.on_update.append(self._copy.keep_step)
        if steps := probe.watch_torch():
            steps.guard = self

    def close(self, error: Exception | None) -> None:
        """Close the run, and raise if it was harmed."""
        self._probe.ledger.on_harm.remove(self._refuse)
        self._probe.close(error)
        outcome = judge([self._probe.ledger.observation])
        if outcome.harm and outcome.is_harmed and outcome.harm.kind != "refused":  # that error says it all
            raise NonFiniteError(outcome.harm) from error
        if outcome.harm and outcome.harm.kind == "device_assert" and error is None:  # only the probe has met it
            raise RuntimeError(f"{outcome.harm} (CUDA error: device-side assert triggered).")

    def before_step(self, optimizer: Any, is_risky: bool) -> None:
        if harm := self._probe.ledger.observation.harm:  # the caller caught the first error and went on
            raise NonFiniteError(harm)
        with self._probe.tracer.paused():
            self._copy.take(optimizer)

    def _refuse(self, harm: Harm) -> None:
        if harm.is_confirmed:
            self._copy.undo_step()
            raise NonFiniteError(harm)
