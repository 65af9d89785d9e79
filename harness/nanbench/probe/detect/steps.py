"""Turning torch's calls of backward() and step() into the detectors' events."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any
from weakref import ref

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check, CheckQueue
from nanbench.probe.detect.detector import Detectors
from nanbench.probe.detect.hooks import distributed_rank
from nanbench.probe.detect.ledger import Ledger
from nanbench.probe.detect.optimizers import Signature, StepState, WatchedOptimizer, traced_check
from nanbench.probe.introspect import torch_private
from nanbench.probe.introspect.parameters import HandWrittenOptimizer, parameters_of
from nanbench.probe.trace.tracer import Tracer

# Gradients can accumulate for long with no step, and the queue must not grow with them.
_MOST_WAITING_CHECKS = 256


class StepTracker:
    """Works out whether each optimizer's gradients were used, skipped or are still accumulating.

    It reads raw gradients itself, because only they tell a skipped step from any other, and leaves every judgement
    to the detectors. It passes the optimizers that have just stepped or skipped to `on_done`. Where torch.optim is
    not used, it follows the leaves of the loss instead.

    `TorchHooks` calls it on whichever threads train, and those take turns under a lock. Once there are several,
    each looks only at the optimizers that it steps, because reading a gradient that another is freeing crashes.
    """

    def __init__(
        self,
        detectors: Detectors,
        ledger: Ledger,
        tracer: Tracer,
        checks: CheckQueue,
        on_done: Callable[[list[Any]], None],
    ) -> None:
        self._detectors, self._on_done = detectors, on_done
        self._ledger, self._tracer, self._checks = ledger, tracer, checks
        self.guard: Callable[[Any], None] | None = None
        """If set, gradients are judged before each step instead of after it, and then this is called."""
        self.threads: dict[int, threading.Thread] = {}
        """Those that have called backward() or step(), by their identifiers."""
        self._lock = threading.RLock()
        self._watched: dict[int, WatchedOptimizer] = {}
        """By the id of each live optimizer. A weak dictionary costs several times as much, at every update."""
        self._hand_written: dict[int, HandWrittenOptimizer] = {}
        """One for each thread, for as long as there is no real optimizer."""
        self._rewritten: Check | None = None
        """Bad gradients that a hook has replaced in the backward pass that is running."""

    @property
    def optimizers(self) -> list[Any]:
        return [] if self._hand_written else [watched.optimizer() for watched in list(self._watched.values())]

    def adopt(self, optimizer: Any) -> WatchedOptimizer:
        key = id(optimizer)
        with self._lock:
            if key not in self._watched:
                while self._hand_written and not isinstance(optimizer, HandWrittenOptimizer):
                    del self._watched[id(self._hand_written.popitem()[1])]
                self._watched[key] = WatchedOptimizer(ref(optimizer, lambda _: self._watched.pop(key, None)))
            return self._watched[key]

    def before_backward(self, losses: list[torch.Tensor]) -> None:
        with self._lock:
            thread = self._note_thread()
            if not self._ledger.observation.own_updates and (rank := distributed_rank()) is not None:
                self._ledger.record_rank(rank)
            if self._hand_written or not self._watched:
                self._follow_by_hand(thread, losses)
            own = self._own()
            self._review_unused_gradients(own)
            with self._tracer.paused():
                self._tracer.before_backward(losses)
                optimizers = [optimizer for optimizer, _ in own]
                for detector in self._detectors["before_backward"]:
                    detector.before_backward(losses, optimizers)

    def on_gradient_hook(self, given: torch.Tensor, rewritten: torch.Tensor) -> None:
        if self._rewritten is None:
            with self._tracer.paused():
                check = traced_check(self._tracer, norms.read([given.detach()]), [given], subjects=())
                self._rewritten = check if check.is_bad() else None

    def after_backward(self) -> None:
        with self._lock, self._tracer.paused():
            rewritten, self._rewritten = self._rewritten, None
            for optimizer, watched in self._own():
                if watched.state is not StepState.HELD and self._has_new_gradients(optimizer, watched):
                    check = self._read_gradients(optimizer)
                    self._set_gradients(watched, check := rewritten if rewritten and not check.is_bad() else check)
                    if self._hand_written and check.is_bad():
                        optimizer.norm_at_bad_gradients = _norm(optimizer)

    def before_step(self, optimizer: Any) -> None:
        with self._lock:
            watched = self._watched.get(id(optimizer)) or self.adopt(optimizer)
            if watched.thread != threading.get_ident():
                watched.thread = self._note_thread()
            if self.guard:
                with self._tracer.paused():
                    if self._uses_gradients(watched) and watched.gradients and watched.gradients.is_bad():
                        self._report_use(watched, watched.gradients)
                        self._checks.settle()
                        self._ledger.stamp()
                self.guard(optimizer)

    def after_step(self, optimizer: Any) -> None:
        with self._lock:
            watched = self._watched[id(optimizer)]
            with self._tracer.paused():
                is_used, gradients = self._uses_gradients(watched), watched.gradients
                if gradients and not is_used and gradients.is_bad():
                    self._skip(watched)
                else:
                    if gradients and is_used:
                        self._report_use(watched, gradients)
                    watched.gradients, watched.state = None, StepState.TAKEN
                if gradients and gradients.is_known_bad():
                    self._mark_by_products()
                if len(self._watched) > 1:  # or its clipped gradients would pass for new at another's backward()
                    watched.signature = _signature(optimizer)
                for detector in self._detectors["after_step"]:
                    detector.after_step(watched)
            self._on_done([optimizer])

    def on_scaler_skip(self, optimizer: Any) -> None:
        with self._lock:
            self._skip(self.adopt(optimizer))
            self._mark_by_products()
            self._ledger.count_scaler_skip()
            self._on_done([optimizer])

    def flush(self) -> None:
        """Count the last hand-written update of this thread and of those that have ended."""
        with self._lock:
            for thread, optimizer in list(self._hand_written.items()):
                is_over = thread == threading.get_ident() or not self.threads[thread].is_alive()
                if is_over and self._watched[id(optimizer)].gradients and self._has_stepped_by_hand(optimizer):
                    self.after_step(optimizer)

    def _note_thread(self) -> int:
        ident, thread = threading.get_ident(), threading.current_thread()
        # A hook may step on one of autograd's own threads.
        if self.threads.get(ident) is not thread and torch_private.current_autograd_node() is None:
            self.threads[ident] = thread
        return ident

    def _own(self) -> list[tuple[Any, WatchedOptimizer]]:
        """Returns the live optimizers that this thread may look at."""
        alive = [
            (optimizer, each) for each in list(self._watched.values()) if (optimizer := each.optimizer()) is not None
        ]
        if len(self.threads) == 1 or (
            sum(thread.is_alive() for thread in self.threads.values()) == 1 and not self._hand_written
        ):
            return alive
        return [(optimizer, watched) for optimizer, watched in alive if watched.thread == threading.get_ident()]

    def _follow_by_hand(self, thread: int, losses: list[torch.Tensor]) -> None:
        """Finish this thread's last hand-written update, unless it is still accumulating, and follow the new loss."""
        if thread not in self._hand_written:
            self._hand_written[thread] = HandWrittenOptimizer()
        optimizer = self._hand_written[thread]
        watched = self.adopt(optimizer)
        watched.thread = thread
        with self._tracer.paused():
            is_over = watched.gradients and (self._has_stepped_by_hand(optimizer) or _are_cleared(optimizer))
        if is_over:
            self.after_step(optimizer)
        watched.gradients, watched.signature = None, ([], [])
        optimizer.follow(losses)

    def _has_stepped_by_hand(self, optimizer: HandWrittenOptimizer) -> bool:
        """Whether the last gradients were used. Finite ones are taken to be, and for bad ones the weights tell."""
        before = optimizer.norm_at_bad_gradients
        with self._tracer.paused():
            return before is None or not math.isfinite(before) or before != _norm(optimizer)

    def _has_new_gradients(self, optimizer: Any, watched: WatchedOptimizer) -> bool:
        if len(self._watched) == 1:
            return True
        before, watched.signature = watched.signature, _signature(optimizer)
        return before[0] != watched.signature[0]

    def _read_gradients(self, optimizer: Any) -> Check:
        parameters = parameters_of(optimizer)
        gradients = [gradient for p in parameters if (gradient := p.grad) is not None]
        if len(gradients) < len(parameters):
            parameters = [p for p in parameters if p.grad is not None]
        return traced_check(self._tracer, norms.read(gradients), gradients, subjects=parameters)

    def _set_gradients(self, watched: WatchedOptimizer, check: Check, state: StepState = StepState.WAITING) -> None:
        watched.gradients, watched.state = check, state
        for detector in self._detectors["on_gradients"]:
            detector.on_gradients(watched, check)

    def _uses_gradients(self, watched: WatchedOptimizer) -> bool:
        """Whether this step uses the gradients that were read. It reads them now if backward() did not make them."""
        optimizer, check = watched.optimizer(), watched.gradients
        has_gradients = _has_gradients(optimizer)
        if has_gradients and (check is None or not (check.subjects or check.is_bad())):
            # They were assigned by hand, as when workers copy theirs to a shared model.
            self._set_gradients(watched, check := self._read_gradients(optimizer))
        elif check and not check.is_queued:  # read in an earlier update, but they belong to this one
            self._set_gradients(watched, check, watched.state)
        if check is None or not (check.is_known_bad() or self._hand_written):
            return has_gradients
        if isinstance(optimizer, HandWrittenOptimizer):  # its gradients are often cleared right after their use
            return self._has_stepped_by_hand(optimizer)
        if has_gradients and _are_cleared(optimizer):
            # zero_grad() also wipes the gradients that were finite, and nan_to_num() does not.
            return not any(math.isfinite(norm) and norm > 0 for norm in check.numbers())
        return has_gradients

    def _report_use(self, watched: WatchedOptimizer, gradients: Check) -> None:
        for detector in self._detectors["on_gradients_used"]:
            detector.on_gradients_used(watched, gradients)

    def _review_unused_gradients(self, own: list[tuple[Any, WatchedOptimizer]]) -> None:
        """Find out what became of bad gradients that no step has used: they are accumulating, or were skipped."""
        skipped = []
        for optimizer, watched in own:
            if watched.gradients and watched.state is not StepState.BY_PRODUCT:
                with self._tracer.paused():
                    if watched.gradients.is_bad() and _are_cleared(optimizer):
                        self._skip(watched)
                        skipped.append(optimizer)
                    elif watched.gradients.is_bad():
                        watched.state = StepState.HELD
        if skipped:
            self._on_done(skipped)
        elif len(self._checks) > _MOST_WAITING_CHECKS:
            with self._tracer.paused():
                self._checks.settle()

    def _mark_by_products(self) -> None:
        """After one optimizer has dealt with bad gradients, expect no step for those that others got with them."""
        for _, watched in self._own():
            if watched.state is StepState.WAITING:
                watched.state = StepState.BY_PRODUCT

    def _skip(self, watched: WatchedOptimizer) -> None:
        for detector in self._detectors["on_skip"]:
            detector.on_skip(watched)
        watched.gradients, watched.state = None, StepState.SKIPPED


def _signature(optimizer: Any) -> Signature:
    """Returns the identity and version of its first and last gradient, which any backward pass through it changes."""
    parameters, references = parameters_of(optimizer), []
    key: list[int] = []
    for ordered in (parameters, reversed(parameters)):
        for parameter in ordered:
            if (gradient := parameter.grad) is not None:
                # A new tensor can have a freed one's id, but not its weak reference's while that is kept.
                references.append(ref(gradient))
                key += id(references[-1]), torch_private.version_of(gradient)
                break
    return key, references


def _has_gradients(optimizer: Any) -> bool:
    return any(parameter.grad is not None for parameter in parameters_of(optimizer))


def _are_cleared(optimizer: Any) -> bool:
    return Check(norms.read([p.grad for p in parameters_of(optimizer) if p.grad is not None])).total() == 0


def _norm(optimizer: Any) -> float:
    return Check(norms.read([p.detach() for p in parameters_of(optimizer)])).total()
