"""Keeping, as training goes on, the little that a redo will need if it fails."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from nanbench.evidence.observation import SAMPLED, Harm
from nanbench.probe.core import Probe
from nanbench.probe.introspect.parameters import HandWrittenOptimizer, parameters_of
from nanbench.probe.redo.failure import Failure
from nanbench.probe.redo.search import RedoStart
from nanbench.probe.redo.snapshot import RandomState, RandomStates, Snapshot
from nanbench.probe.steps.detector import StepListener
from nanbench.probe.steps.step_copy import StepCopy

if TYPE_CHECKING:
    from nanbench.probe.steps.optimizers import WatchedOptimizer

_LONG_AGO = 64


class Recorder(StepListener):
    """Saves the random states after each backward(), and the running code's variables when gradients turn bad.

    Before a step that could make poison out of finite gradients, it copies what the step will change. A healthy
    run has no such step, so it holds no copy of its weights.
    """

    def __init__(self, probe: Probe, generators: deque[Any]) -> None:
        self.probe, self._random = probe, RandomStates(generators)
        self._clocks = deque([0.0], maxlen=_LONG_AGO)
        self._bad_gradients: RedoStart | None = None
        """The first bad gradients or guarded value since the last step. A skip or a step may come much later."""
        self._error: RedoStart | None = None
        self._is_after_skip = self._is_guarded = False
        self.step_copy: StepCopy | None = None
        self.on_step: Callable[[], None] = lambda: None
        """Called before each step that is not routine."""
        probe.ledger.on_recovery.append(lambda _: self.forget())

    def after_backward(self, losses: list[torch.Tensor], bad: list[torch.Tensor] | None) -> None:
        if bad is not None and not self.probe.ledger.is_harmed:
            self._on_bad_gradients(losses, bad)
        elif self._is_after_skip and self._has_recovered():
            self._bad_gradients, self._is_after_skip = None, False
        self._is_guarded = False
        self._random.save(losses[0].device if losses and losses[0].is_cuda else None)
        self._clocks.append(time.time())

    def on_bad_gradients_at_step(self, bad: list[torch.Tensor]) -> None:
        if not self.probe.ledger.is_harmed:
            self._bad_gradients = self._start_at(Failure.here("before_step", self.probe.frames, bad))

    def on_guarded_value(self, frame: FrameType, error: BaseException | None) -> None:
        is_first = self._bad_gradients is None or (
            self._is_after_skip and not self._is_guarded and self._has_recovered()
        )
        if is_first and not self.probe.ledger.is_harmed:
            frames = self.probe.frames
            if failure := Failure.of_error(error, frames) if error else Failure.of_check(frame, frames):
                failure.is_caught = error is not None
                failure.let_go_of_large_values()
                self._bad_gradients, self._is_after_skip, self._is_guarded = self._start_at(failure), True, True

    def before_step(self, watched: WatchedOptimizer) -> None:
        self.step_copy = None
        self.on_step()
        if watched.is_risky and not self.probe.ledger.is_harmed:
            self._copy(watched.optimizer())

    def after_step(self) -> None:
        self.step_copy = None

    def on_skip(self) -> None:
        self._is_after_skip = True
        if self.step_copy and isinstance(self.step_copy.optimizer, HandWrittenOptimizer):  # L-BFGS skips within a step
            self.step_copy = None
        if self._bad_gradients:
            self._bad_gradients.failure.let_go_of_large_values()

    def on_error(self, error: BaseException) -> None:
        if not self.probe.ledger.is_harmed and (failure := Failure.of_error(error, self.probe.frames)):
            self._error = self._start_at(failure)

    def check_weights(self) -> None:
        """Have the probe take the readings that it has put off, if this thread trains."""
        steps = self.probe.steps
        # A hand-written update with finite gradients may still be accumulating, and must not be counted.
        if steps and threading.get_ident() in steps.threads and (self.step_copy or steps.optimizers):
            self.probe.catch_up()

    def forget(self) -> None:
        """Let go of the script's variables and weights, once the harm that they were kept for has been dealt with."""
        self._bad_gradients = self._error = self.step_copy = None

    def start_for(self, harm: Harm, goes_on: bool) -> RedoStart | None:
        """Returns what a redo of this harm starts from. If the script `goes_on` first, the weights are copied too."""
        if harm.kind in (*SAMPLED, "refused", "zeroed"):
            return None
        is_late = harm.kind == "weights" and harm.own_update <= self.probe.ledger.observation.own_updates
        if is_late:  # found by what it led to
            start = self._error or self._bad_gradients
        elif harm.kind in ("weights", "optimizer_state"):
            start = self._start_at(Failure.here("step", self.probe.frames))
        else:
            start = self._error if harm.kind == "crash" else self._bad_gradients
        if start is None:
            return None
        step_copy, places = self.step_copy, start.failure.places
        start.parameters = [p for each in self.probe.steps.optimizers for p in parameters_of(each)]  # type: ignore[union-attr]
        by_hand = parameters_of(step_copy.optimizer) if step_copy and not start.parameters else []
        roots = [*(place.variables for place in places), *(place.globals for place in places[-1:])]
        snapshot = Snapshot(roots, self.probe.frames, start.parameters if goes_on else ())

        def rewind(state: RandomState | None) -> None:
            snapshot.restore()
            if step_copy:
                step_copy.undo_step()
            if state:
                self._random.restore(state)

        start.rewind, start.parameters = rewind, start.parameters or by_hand
        return start

    def _on_bad_gradients(self, losses: list[torch.Tensor], bad: list[torch.Tensor]) -> None:
        failure = self._bad_gradients.failure if self._bad_gradients else None
        is_same_streak = failure and failure.spoiled == frozenset(map(id, bad)) and self._is_after_skip
        if not is_same_streak:
            self._bad_gradients = self._start_at(Failure.here("backward", self.probe.frames, bad, losses))
            self._is_after_skip = False
        if self.probe.steps and not self.probe.steps.optimizers and not self.step_copy:
            # Nothing announces a hand-written step, so the weights are copied now.
            optimizer = HandWrittenOptimizer()
            optimizer.follow(losses)
            self._copy(optimizer)

    def _has_recovered(self) -> bool:
        return not self.probe.ledger.observation.skips_in_a_row

    def _copy(self, optimizer: Any) -> None:
        with self.probe.tracer.paused():
            self.step_copy = StepCopy()
            self.step_copy.take(optimizer)

    def _start_at(self, failure: Failure) -> RedoStart:
        return RedoStart(failure, list(self._random.recent), self._clocks[0])
