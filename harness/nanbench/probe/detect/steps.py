"""Turning torch's calls of backward() and step() into the detectors' events."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check, CheckQueue
from nanbench.probe.detect.detector import Detector
from nanbench.probe.detect.hooks import distributed_rank
from nanbench.probe.detect.ledger import Ledger
from nanbench.probe.detect.optimizers import StepState, WatchedOptimizer, traced_check
from nanbench.probe.introspect import torch_private
from nanbench.probe.introspect.parameters import HandWrittenOptimizer, parameters_of
from nanbench.probe.trace.tracer import Tracer

# Gradients can accumulate for long with no step, and the queue must not grow with them.
_MOST_WAITING_CHECKS = 256


class StepTracker:
    """Works out whether each optimizer's gradients were used, skipped or are still accumulating.

    `TorchHooks` calls it, on the thread that trains. It reads raw gradients itself, because only they tell a
    skipped step from any other, and leaves every judgement to the detectors. It passes the optimizers that have just
    stepped or skipped to `on_done`. Where torch.optim is not used, it follows the leaves of the loss instead.
    """

    def __init__(
        self,
        detectors: list[Detector],
        ledger: Ledger,
        tracer: Tracer,
        checks: CheckQueue,
        on_done: Callable[[list[Any]], None],
    ) -> None:
        self._detectors, self._on_done = detectors, on_done
        self._ledger, self._tracer, self._checks = ledger, tracer, checks
        self.guard: Callable[[Any], None] | None = None
        """If set, gradients are judged before each step instead of after it, and then this is called."""
        self._watched: WeakKeyDictionary[Any, WatchedOptimizer] = WeakKeyDictionary()
        self._hand_written: HandWrittenOptimizer | None = None
        self._rewritten: Check | None = None
        """Bad gradients that a hook has replaced in the backward pass that is running."""
        self._unused: list[WatchedOptimizer] = []
        """Every optimizer, from a backward() until any of them steps. The others' gradients may be by-products."""

    @property
    def optimizers(self) -> list[Any]:
        return [optimizer for optimizer, _ in self._alive()]

    def adopt(self, optimizer: Any) -> WatchedOptimizer:
        if optimizer not in self._watched:
            self._watched[optimizer] = WatchedOptimizer(optimizer)
            if self._hand_written and optimizer is not self._hand_written:
                self._watched.pop(self._hand_written)
                self._hand_written = None
        return self._watched[optimizer]

    def before_backward(self, losses: list[torch.Tensor]) -> None:
        self._account_for_last_backward()
        if not self._ledger.observation.own_updates and (rank := distributed_rank()) is not None:
            self._ledger.record_rank(rank)
        if not self._watched:
            self._hand_written = HandWrittenOptimizer()
            self.adopt(self._hand_written)
        if self._hand_written:
            self._hand_written.follow(losses)
        with self._tracer.paused():
            self._tracer.before_backward(losses, sys._getframe())
            optimizers = self.optimizers
            for detector in self._detectors:
                detector.before_backward(losses, optimizers)

    def on_gradient_hook(self, given: torch.Tensor, rewritten: torch.Tensor) -> None:
        if self._rewritten is None:
            with self._tracer.paused():
                check = traced_check(self._tracer, norms.read([given.detach()]), [given], subjects=())
                self._rewritten = check if check.is_bad() else None

    def after_backward(self) -> None:
        alive, rewritten, self._rewritten = self._alive(), self._rewritten, None
        self._unused = [watched for _, watched in alive]
        with self._tracer.paused():
            for optimizer, watched in alive:
                if watched.state is not StepState.HELD and self._has_new_gradients(optimizer, watched):
                    check = self._read_gradients(optimizer)
                    if rewritten and not check.is_bad():
                        self._set_gradients(watched, rewritten, StepState.REWRITTEN)
                    else:
                        self._set_gradients(watched, check)
                    if self._hand_written and watched.gradients and watched.gradients.is_bad():
                        self._hand_written.norm_at_bad_gradients = _norm(optimizer)

    def before_step(self, optimizer: Any) -> None:
        watched = self.adopt(optimizer)
        if self.guard:
            with self._tracer.paused():
                if self._uses_gradients(watched) and watched.gradients and watched.gradients.is_bad():
                    self._report_use(watched, watched.gradients)
                    self._checks.settle()
                    self._ledger.stamp()
            self.guard(optimizer)

    def after_step(self, optimizer: Any) -> None:
        watched = self._watched[optimizer]
        with self._tracer.paused():
            is_used, gradients = self._uses_gradients(watched), watched.gradients
            if gradients and not is_used and gradients.is_bad():
                self._skip(watched)
            else:
                if gradients and is_used:
                    self._report_use(watched, gradients)
                watched.gradients, watched.state = None, StepState.TAKEN
            self._unused = []
            if len(self._watched) > 1:  # or its clipped gradients would pass for new at another's backward()
                watched.signature = _signature(optimizer)
            for detector in self._detectors:
                detector.after_step(watched)
        self._on_done([optimizer])

    def on_scaler_skip(self, optimizer: Any) -> None:
        self._skip(self.adopt(optimizer))
        self._unused = []
        self._ledger.count_scaler_skip()
        self._on_done([optimizer])

    def flush(self) -> list[WatchedOptimizer]:
        """Account for the update in progress. Returns the optimizers that have not used the last backward pass."""
        if self._hand_written and self._unused and self._has_stepped_by_hand(self._hand_written):
            self.after_step(self._hand_written)
        return self._unused

    def _alive(self) -> list[tuple[Any, WatchedOptimizer]]:
        # Iterating the weak dictionary itself costs several times as much, at every update.
        optimizers = [reference() for reference in self._watched.keyrefs()]
        return [(optimizer, self._watched[optimizer]) for optimizer in optimizers if optimizer is not None]

    def _has_stepped_by_hand(self, optimizer: HandWrittenOptimizer) -> bool:
        """Whether the script has used its last gradients.

        Finite ones are taken to have been, and for bad ones the weights tell.
        """
        before = optimizer.norm_at_bad_gradients
        with self._tracer.paused():
            return before is None or not math.isfinite(before) or before != _norm(optimizer)

    def _has_new_gradients(self, optimizer: Any, watched: WatchedOptimizer) -> bool:
        if len(self._watched) == 1:
            return True
        before, watched.signature = watched.signature, _signature(optimizer)
        return len(before) != len(watched.signature) or any(
            old() is not new() or was != now for (old, was), (new, now) in zip(before, watched.signature, strict=True)
        )

    def _read_gradients(self, optimizer: Any) -> Check:
        parameters = parameters_of(optimizer)
        gradients = [gradient for p in parameters if (gradient := p.grad) is not None]
        if len(gradients) < len(parameters):
            parameters = [p for p in parameters if p.grad is not None]
        return traced_check(self._tracer, norms.read(gradients), gradients, subjects=parameters)

    def _set_gradients(self, watched: WatchedOptimizer, check: Check, state: StepState = StepState.WAITING) -> None:
        watched.gradients, watched.state = check, state
        for detector in self._detectors:
            detector.on_gradients(watched, check)

    def _uses_gradients(self, watched: WatchedOptimizer) -> bool:
        """Whether this step uses the gradients that were read. It reads them now if backward() did not make them."""
        optimizer, check = watched.optimizer, watched.gradients
        has_gradients = any(parameter.grad is not None for parameter in parameters_of(optimizer))
        if has_gradients and (check is None or not (check.subjects or watched.state is StepState.REWRITTEN)):
            # They were assigned by hand, as when workers copy theirs to a shared model.
            self._set_gradients(watched, check := self._read_gradients(optimizer))
        elif check and check not in self._checks:  # read in an earlier update, but they belong to this one
            self._set_gradients(watched, check, watched.state)
        if check is None or (isinstance(check.reading, list) and not check.is_bad()):
            return has_gradients
        if isinstance(optimizer, HandWrittenOptimizer):  # its gradients are often cleared right after their use
            return self._has_stepped_by_hand(optimizer)
        if has_gradients and isinstance(check.reading, list) and _are_cleared(optimizer):
            # zero_grad() also wipes the gradients that were finite, and nan_to_num() does not.
            return not any(math.isfinite(norm) and norm > 0 for norm in check.numbers())
        return has_gradients

    def _report_use(self, watched: WatchedOptimizer, gradients: Check) -> None:
        for detector in self._detectors:
            detector.on_gradients_used(watched, gradients)

    def _account_for_last_backward(self) -> None:
        """Find out what became of gradients that no step has used: they are accumulating, or were skipped."""
        if self._hand_written and self._unused:
            with self._tracer.paused():
                is_over = self._has_stepped_by_hand(self._hand_written) or _are_cleared(self._hand_written)
            if is_over:
                self.after_step(self._hand_written)
            return
        if not self._unused and all(watched.state is not StepState.HELD for _, watched in self._alive()):
            return
        skipped = []
        with self._tracer.paused():
            for optimizer, watched in self._alive():
                if watched.gradients and watched.gradients.is_bad():
                    if _are_cleared(optimizer):
                        self._skip(watched)
                        skipped.append(optimizer)
                    else:
                        watched.state = StepState.HELD
            if len(self._checks) > _MOST_WAITING_CHECKS:
                self._checks.settle()
        self._on_done(skipped)

    def _skip(self, watched: WatchedOptimizer) -> None:
        for detector in self._detectors:
            detector.on_skip(watched)
        watched.gradients, watched.state = None, StepState.SKIPPED


def _signature(optimizer: Any) -> list[tuple[Any, int]]:
    """Returns the identity and version of its first and last gradient."""
    parameters = parameters_of(optimizer)
    ends = (next((p.grad for p in ps if p.grad is not None), None) for ps in (parameters, parameters[::-1]))
    return [(ref(gradient), torch_private.version_of(gradient)) for gradient in ends if gradient is not None]


def _are_cleared(optimizer: Any) -> bool:
    return Check(norms.read([p.grad for p in parameters_of(optimizer) if p.grad is not None])).total() == 0


def _norm(optimizer: Any) -> float:
    return Check(norms.read([p.detach() for p in parameters_of(optimizer)])).total()
