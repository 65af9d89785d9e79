"""A short way through updates in which nothing happens, which are nearly all of a script's."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite
from threading import get_ident
from time import monotonic
from typing import Any

import torch

from nanbench.evidence.swallowed import Swallow, note_swallowed
from nanbench.probe.hooks.torch_private import next_sequence_number
from nanbench.probe.steps.detector import StepListener
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.steps.tracker import FEW_OPTIMIZERS, RoutineUpdate, StepTracker

_MOST_UPDATES, _MOST_SECONDS = 256, 5.0


class Routine:
    """Stands before the step tracker, and does the bookkeeping of routine updates in batches.

    Torch pushes the probe's code out of the processor's caches, so the tracker, detectors and ledger cost a small
    update several times what its readings do. An update is routine if its loss is finite and on the CPU, its
    gradients are moderate and its step is harmless. Those are still checked as they happen. At anything else, the
    tracker is brought up to date and takes over, until it has finished an update after which `allowance` gives the
    number of updates that no detector needs to see. An error in the short way also hands over, and so never
    reaches the script.
    """

    def __init__(self, steps: StepTracker, tracker: StepTracker, allowance: Callable[[], int]) -> None:
        self._steps, self._allowance = steps, allowance
        self._tracker = tracker
        """The step tracker behind its shield, through which all events are passed on."""
        self.on_count: Callable[[int], None] = lambda updates: None
        """Hears the count of finished updates after each routine one."""
        self._count = self._until = 0
        self._thread: int | None = None
        """The thread whose updates may be routine, or None while the tracker has taken over."""
        self._deadline = 0.0
        self._finished: list[RoutineUpdate] = []
        self._loss: float | None = None
        self._norms: dict[WatchedOptimizer, float] = {}
        self._stepping: RoutineUpdate | None = None
        self._few: list[WatchedOptimizer] = []
        self._last: WatchedOptimizer | None = None
        """The optimizer that stepped last. Among many, it tells which the next backward() is for."""
        self._is_alone = self._is_backward_unannounced = False
        self._listener = StepListener()

    def leave(self) -> StepTracker:
        """Bring the tracker up to date, and let it take over. Returns it."""
        if self._thread is not None or self._finished:
            finished, loss, norms = self._finished, self._loss, self._norms
            self._thread, self._finished, self._loss, self._norms = None, [], None, {}
            self._stepping = None
            self._tracker.account_for(finished, loss, norms)
        return self._tracker

    def before_backward(self, losses: list[torch.Tensor]) -> None:
        if get_ident() == self._thread and self._count < self._until and monotonic() < self._deadline:
            try:
                (loss,) = losses
                if loss.is_cpu and isfinite(value := loss.item()):
                    self._loss, self._is_backward_unannounced = value, True
                    return
            except Exception:  # it is no single number
                pass
        self._is_backward_unannounced = False
        self.leave().before_backward(losses)

    def after_backward(self, losses: list[torch.Tensor]) -> None:
        if get_ident() == self._thread:
            try:
                is_routine = False
                for watched in self._few or (self._last.followers if self._last else ()):
                    if self._is_alone or watched.gradients_have_changed():
                        if (norm := watched.read_norm()) is None:
                            self._norms.pop(watched, None)
                        elif is_routine := 0 < norm < watched.notable_norm:
                            self._norms[watched] = norm
                        else:
                            watched.forget_gradients()
                            break
                if is_routine:
                    return self._listener.after_backward(losses, None)
            except Exception:  # as when one of the optimizers has been deleted
                note_swallowed()
        if self._is_backward_unannounced:
            self.leave().before_backward(losses)
        self.leave().after_backward(losses)
        return self._learn(self._steps.reached)

    def after_clip(self) -> None:
        for watched in self._norms:
            watched.is_clipped = True
        if self._thread is None:
            self._tracker.after_clip()

    def before_step(self, optimizer: Any) -> None:
        self._stepping = None
        if get_ident() == self._thread and self._count < self._until:
            try:
                for watched, norm in self._norms.items():
                    if watched.optimizer() is optimizer and watched.takes_routine_step(optimizer):
                        self._stepping = watched, (self._loss, norm)
                        return
            except Exception:  # its settings are of a kind that the tracker has to judge
                note_swallowed()
        self.leave().before_step(optimizer)

    def after_step(self, optimizer: Any) -> None:
        if (finished := self._stepping) and get_ident() == self._thread:
            self._finished.append(finished)
            self._last, self._loss, self._stepping = finished[0], None, None
            self._norms.pop(self._last, None)
            self._last.last_node = next_sequence_number()
            self._count += 1
            self.on_count(self._count)
            return
        self.leave().after_step(optimizer)
        with Swallow():  # the tracker then keeps the next update
            self._take_over(optimizer)

    def _take_over(self, optimizer: Any) -> None:
        if stepped := self._steps.watched.get(id(optimizer)):
            self._learn([stepped])
            self._last = stepped
        if allowance := self._allowance():
            every = self._steps.watched
            self._few = list(every.values()) if len(every) <= FEW_OPTIMIZERS else []
            self._is_alone, self._listener = len(every) == 1, self._steps.listener or self._listener
            self._count, self._deadline = self._steps.updates, monotonic() + _MOST_SECONDS
            self._until, self._thread = self._count + min(allowance, _MOST_UPDATES), get_ident()

    def adopt(self, optimizer: Any) -> None:
        self.leave().adopt(optimizer)

    def on_gradient_hook(self, given: torch.Tensor) -> None:
        self.leave().on_gradient_hook(given)

    def on_scaler_skip(self, optimizer: Any) -> None:
        self.leave().on_scaler_skip(optimizer)

    def before_engine_step(self) -> None:
        self.leave().before_engine_step()

    def after_engine_step(self, skipped: Any, has_a_scaler: bool) -> None:
        self.leave().after_engine_step(skipped, has_a_scaler)

    def _learn(self, given_gradients: list[WatchedOptimizer]) -> None:
        if self._last:
            latest = dict.fromkeys([*given_gradients, *(each for each in self._last.followers if each.optimizer())])
            self._last.followers = list(latest)[: max(FEW_OPTIMIZERS, len(given_gradients))]
