"""Turning torch's calls of backward() and step() into the detectors' events."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any
from weakref import ref

import torch

from nanbench.probe.hooks import torch_private
from nanbench.probe.hooks.torch_events import distributed_rank
from nanbench.probe.introspect.parameters import HandWrittenOptimizer, leaves_of, parameters_of
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detectors, StepListener
from nanbench.probe.steps.guards import Guards, Hold
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import StepState, WatchedOptimizer
from nanbench.probe.steps.stray_gradients import RewrittenGradients, UnreadGradients
from nanbench.probe.trace.tracer import Tracer

# Gradients can accumulate for long with no step, and the queue must not grow with them.
_MOST_WAITING_CHECKS = 256
_TAKEN, _HELD = StepState.TAKEN, StepState.HELD  # looking one up in the enum is slow
FEW_OPTIMIZERS = 4
"""Up to this many are all looked at after each backward(). With more, only those that the loss reaches are."""
RoutineUpdate = tuple[WatchedOptimizer, tuple[float | None, float]]
"""The optimizer that stepped, with the loss and the gradients' norm."""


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
        guards: Guards,
        on_done: Callable[[list[Any]], None],
    ) -> None:
        self._detectors, self._on_done = detectors, on_done
        self._ledger, self._tracer, self._checks = ledger, tracer, checks
        self.guards = guards
        self.listener: StepListener | None = None
        self.threads: dict[int, threading.Thread] = {}
        """The threads that have called backward() or step(), by their identifiers."""
        self.trains_in_a_thread = False
        self._lock = threading.RLock()
        self._last_thread: int | None = None
        self.watched: dict[int, WatchedOptimizer] = {}
        """What is kept of each live optimizer, by its id. A weak dictionary would cost several times as much."""
        self._holders: dict[int, set[int]] = {}
        """The ids of the optimizers that hold each parameter, by the parameter's id."""
        self._reached: dict[int, list[WatchedOptimizer]] = {}
        """The optimizers that each thread's latest backward() may give gradients to."""
        self._doubtful: dict[WatchedOptimizer, None] = {}
        """The optimizers that were given gradients which may be bad."""
        self._hand_written: dict[int, HandWrittenOptimizer] = {}
        """A stand-in for each thread, for as long as there is no real optimizer."""
        self._rewritten = RewrittenGradients(tracer)
        self._stepped_together: list[Any] | None = None
        """The optimizers that have stepped within an engine's step, while one is in progress."""
        self._unread = UnreadGradients()
        self._held_back: WatchedOptimizer | None = None
        """The optimizer whose update a guard has just held back. That is a skip unless the run ends on it."""
        self._is_loss_replaced = False
        self._guarded_gradients = 0.0
        """The clock of the latest bad gradients that a guard has kept from their step."""

    @property
    def optimizers(self) -> list[Any]:
        """The live optimizers, without any stand-in for hand-written updates."""
        every = [] if self._hand_written else list(self.watched.values())
        return [optimizer for watched in every if (optimizer := watched.optimizer()) is not None]

    @property
    def updates(self) -> int:
        return self._ledger.observation.own_updates

    @property
    def reached(self) -> list[WatchedOptimizer]:
        """The optimizers that this thread's latest backward() may have given gradients to."""
        return self._reached.get(threading.get_ident(), [])

    @property
    def is_at_rest(self) -> bool:
        """Whether one thread trains, with torch.optim, and nothing is waiting to be judged."""
        is_waiting = self._doubtful or self._checks or self._held_back or self._stepped_together is not None
        return len(self.threads) == 1 and not (self._hand_written or is_waiting)

    @property
    def has_lost_track(self) -> bool:
        """Whether the latest backward passes have gone to gradients that are out of sight, with no step for long."""
        return self._unread.have_lasted

    def account_for(
        self, finished: list[RoutineUpdate], loss: float | None, gradient_norms: dict[WatchedOptimizer, float]
    ) -> None:
        """Record routine updates, and then what has been read of the update in progress."""
        with self._lock:
            steps = [(update, watched, norm) for update, (watched, (_, norm)) in enumerate(finished, self.updates + 1)]
            if finished:
                self._unread.count_a_step()
            self._ledger.finish_routine_updates([measures for _, measures in finished])
            for watched in {watched for watched, _ in finished}:
                watched.gradients, watched.state = None, _TAKEN
            for detector in self._detectors["after_routine_updates"]:
                detector.after_routine_updates(steps)
            if loss is not None:
                self._ledger.measure("loss", loss)
            for watched, norm in gradient_norms.items():
                if (optimizer := watched.optimizer()) is not None:
                    self._set_gradients(watched, Check([norm], parameters_of(optimizer)))

    def adopt(self, optimizer: Any, is_old: bool = False) -> None:
        """Watch an optimizer that has been made, or given new state or parameters, or that is older than the probe."""
        with self._lock:
            watched = self._watch(optimizer)
            watched.start_afresh()
            if is_old:  # or what an earlier run left in its gradients would pass for the next backward()'s
                watched.gradients_have_changed()
            self._holders.clear()
            self.guards.note_optimizer(watched)
            for detector in self._detectors["on_optimizer"]:
                detector.on_optimizer(watched)

    def before_backward(self, losses: list[torch.Tensor]) -> None:
        with self._lock:
            if (thread := threading.get_ident()) != self._last_thread:
                self._note_thread()
            if self._held_back and not self._is_loss_replaced:
                self._skip_what_was_held_back()
            if self._hand_written or not self.watched:
                self._follow_by_hand(thread, losses)
            if self._doubtful:
                self._review_unused_gradients()
            reached = list(self.watched.values()) if len(self.watched) <= FEW_OPTIMIZERS else self._holding(losses)
            reached = self._reached[thread] = reached if len(self.threads) == 1 else self._own(reached)
            with self._tracer.paused():
                if self._tracer.is_on:
                    self._tracer.before_backward(losses)
                if not self._ledger.observation.landmarks:
                    self._before_first_backward(reached)
                for detector in self._detectors["before_backward"]:
                    detector.before_backward(losses, reached)

    def on_gradient_hook(self, given: torch.Tensor) -> None:
        with self._tracer.paused():
            self._rewritten.add(given)

    def after_backward(self, losses: list[torch.Tensor]) -> None:
        with self._lock, self._tracer.paused():
            replaced, read = self._rewritten.take(), []
            for watched in self.reached:
                if watched.state is _HELD or (optimizer := watched.optimizer()) is None:
                    continue
                if len(self.watched) == 1 or watched.gradients_have_changed():
                    read.append((watched, optimizer, watched.read_gradients(self._tracer)))
            if not any(check.subjects for _, _, check in read):
                self._unread.count_a_backward(losses)
            if self.listener or self._hand_written or replaced:  # otherwise nothing is needed before the step
                self._checks.settle(*replaced, *(check for _, _, check in read if check.is_on_device))
            rewritten, bad = next(filter(Check.is_bad, replaced), None), []
            for watched, optimizer, check in read:
                self.guards.note_update(watched)
                if self._hand_written:
                    watched.last_node = torch_private.next_sequence_number()
                self._set_gradients(watched, check := rewritten if rewritten and not check.is_bad() else check)
                if not check.is_on_device and check.is_bad():
                    bad.append(check)
                    if self._hand_written:
                        optimizer.norm_at_bad_gradients = _norm(optimizer)
            if self.listener:
                if bad:
                    self._checks.settle()
                self.listener.after_backward(losses, [p for check in bad for p in _spoiled(check)] if bad else None)

    def after_clip(self) -> None:
        for watched in self.reached:
            watched.is_clipped = True

    def before_step(self, optimizer: Any) -> None:
        with self._lock:
            watched = self.watched.get(id(optimizer)) or self._watch(optimizer)
            if watched.thread != threading.get_ident():
                watched.thread = self._note_thread()
            self.guards.note_update(watched)
            if self._held_back and self._is_loss_replaced:
                with self._tracer.paused():
                    if self._held_back is not watched or watched.gradient_norm() != 0:
                        self.withdraw_hold()
            elif self._held_back and (self._held_back is not watched or watched.gradients):
                self._skip_what_was_held_back()
            check, is_as_read = watched.gradients, not watched.gradients_have_changed(but_for_clipping=True)
            norm = check.finite_norm if check and is_as_read else None
            if self.listener and norm is None:
                check = self._judge_before_use(watched, is_as_read, self.listener)
                norm = 0.0 if check is None else watched.gradient_norm() if check.is_rewritten else check.total()
            watched.assess_step(norm)
            if self.listener:
                with self._tracer.paused():
                    self.listener.before_step(watched)

    def after_step(self, optimizer: Any) -> None:
        with self._lock:
            watched = self.watched.get(id(optimizer)) or self._watch(optimizer)
            with self._tracer.paused():
                check = watched.gradients
                if check and check.is_on_device:
                    self._checks.settle(check, *watched.read_ahead(self._tracer))
                if self._held_back is watched:  # the guard left the step no gradient to go on
                    self._held_back = None
                    self._skip(watched)
                elif check and check.finite_norm and watched.read_in == self._ledger.observation.own_updates:
                    watched.gradients, watched.state = None, _TAKEN
                else:
                    self._settle_gradients(watched)
                if watched.state is _TAKEN:
                    watched.last_node = torch_private.next_sequence_number()
                if len(self.watched) > 1:  # or gradients that the step changed would pass for new
                    watched.gradients_have_changed()
                for detector in self._detectors["after_step"]:
                    detector.after_step(watched)
            self._unread.count_a_step()
            self._finish(optimizer)
            if self.listener:
                self.listener.after_step()

    def on_scaler_skip(self, optimizer: Any) -> None:
        with self._lock:
            self._skip(self._watch(optimizer))
            self._mark_by_products()
            self._ledger.count_scaler_skip()
            self._finish(optimizer)

    def before_engine_step(self) -> None:
        self._stepped_together = []

    def after_engine_step(self, skipped: Any, has_a_scaler: bool) -> None:
        """Count all that an engine's step did as one update. `skipped` is its optimizer, if it found an overflow."""
        with self._lock:
            stepped, self._stepped_together = self._stepped_together, None
            self._unread.count_a_step()
            if skipped is not None:
                watched, gradients = self._watch(skipped), Check([math.nan])
                gradients.origin = self._tracer.origin_of_gradients()
                with self._tracer.paused():
                    self._set_gradients(watched, gradients)
                self._skip(watched)
                if has_a_scaler:
                    self._ledger.count_scaler_skip()
            if optimizers := stepped if skipped is None else [skipped]:
                self._on_done(optimizers)

    def on_hold(self, watched: WatchedOptimizer, hold: Hold) -> None:
        with self._lock:
            self.flush()
            with self._tracer.paused():
                gradients = watched.gradients
                if gradients and gradients.clock != self._guarded_gradients and gradients.is_bad():
                    self._guarded_gradients = gradients.clock  # what becomes of those is seen without the guard
                    return
            if self._held_back:
                self._skip_what_was_held_back()
            self._held_back, self._is_loss_replaced = None if hold.how == "ended" else watched, hold.how == "replaced"
            for detector in self._detectors["on_hold"]:
                detector.on_hold(watched, hold)

    def withdraw_hold(self) -> None:
        """Forget the latest hold, which has proved to keep nothing from an update."""
        with self._lock:
            watched, self._held_back = self._held_back, None
            if watched:
                for detector in self._detectors["on_hold"]:
                    detector.on_hold(watched, None)

    def flush(self) -> None:
        """Count the last hand-written update of this thread and of those that have ended."""
        with self._lock:
            for thread, optimizer in list(self._hand_written.items()):
                is_over = thread == threading.get_ident() or not self.threads[thread].is_alive()
                if is_over and self.watched[id(optimizer)].gradients and self._has_stepped_by_hand(optimizer):
                    self.after_step(optimizer)

    def _finish(self, optimizer: Any) -> None:
        if self._stepped_together is None:
            self._on_done([optimizer])
        else:
            self._stepped_together.append(optimizer)

    def _watch(self, optimizer: Any) -> WatchedOptimizer:
        key = id(optimizer)
        if key not in self.watched:
            while self._hand_written and not isinstance(optimizer, HandWrittenOptimizer):
                _, stand_in = self._hand_written.popitem()  # held, or its death would remove it first
                del self.watched[id(stand_in)]
            self.watched[key] = WatchedOptimizer(ref(optimizer, lambda _: self._forget(key)))
        return self.watched[key]

    def _forget(self, key: int, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # The function is kept as a default, because Python empties modules as it exits.
        if not is_finalizing() and (watched := self.watched.pop(key, None)):
            watched.start_afresh()
            if watched.gradients and watched.gradients.finite_norm is not None:
                watched.gradients = None

    def _before_first_backward(self, reached: list[WatchedOptimizer]) -> None:
        if (rank := distributed_rank()) is not None:
            self._ledger.record_rank(rank)
        for detector in self._detectors["before_first_backward"]:
            detector.before_first_backward(reached)

    def _note_thread(self) -> int:
        ident, thread = threading.get_ident(), threading.current_thread()
        # A hook may step on one of autograd's own threads.
        if self.threads.get(ident) is not thread and torch_private.current_autograd_node() is None:
            self.threads[ident] = thread
            self.trains_in_a_thread |= thread is not threading.main_thread()
        # Another thread's identifier can be used again once it has ended.
        self._last_thread = ident if thread is threading.main_thread() else None
        return ident

    def _own(self, among: Iterable[WatchedOptimizer]) -> list[WatchedOptimizer]:
        """Returns the optimizers that this thread may look at."""
        if len(self.threads) == 1 or (
            sum(thread.is_alive() for thread in self.threads.values()) == 1 and not self._hand_written
        ):
            return list(among)
        return [watched for watched in list(among) if watched.thread == threading.get_ident()]

    def _holding(self, losses: list[torch.Tensor]) -> list[WatchedOptimizer]:
        """Returns the optimizers of the losses' leaves. One that this misses has its gradients read at its step."""
        if not self._holders:
            for key, watched in self.watched.copy().items():
                for parameter in watched.parameters():
                    self._holders.setdefault(id(parameter), set()).add(key)
        keys = {key for leaf in leaves_of(losses) for key in self._holders.get(id(leaf), ())}
        return list(filter(None, map(self.watched.get, keys)))

    def _follow_by_hand(self, thread: int, losses: list[torch.Tensor]) -> None:
        """Finish this thread's last hand-written update, unless it is still accumulating, and follow the new loss."""
        if thread not in self._hand_written:
            self._hand_written[thread] = HandWrittenOptimizer()
        optimizer = self._hand_written[thread]
        watched = self._watch(optimizer)
        watched.thread = thread
        with self._tracer.paused():
            is_over = watched.gradients and (self._has_stepped_by_hand(optimizer) or watched.gradient_norm() == 0)
        if is_over:
            self.after_step(optimizer)
        watched.gradients = None
        watched.forget_gradients()
        optimizer.follow(losses)
        self._holders.clear()

    def _has_stepped_by_hand(self, optimizer: HandWrittenOptimizer) -> bool:
        """Whether the last gradients were used. Finite ones are taken to be, and for bad ones the weights tell."""
        before = optimizer.norm_at_bad_gradients
        with self._tracer.paused():
            return before is None or not math.isfinite(before) or before != _norm(optimizer)

    def _set_gradients(self, watched: WatchedOptimizer, check: Check, state: StepState = StepState.WAITING) -> None:
        watched.gradients, watched.state, watched.read_in = check, state, self._ledger.observation.own_updates
        if check.finite_norm is None:
            self._doubtful[watched] = None
        for detector in self._detectors["on_gradients"]:
            detector.on_gradients(watched, check)

    def _judge_before_use(self, watched: WatchedOptimizer, is_as_read: bool, listener: StepListener) -> Check | None:
        """Declare the harm if this step is about to use bad gradients. Returns a check of those that it will use."""
        with self._tracer.paused():
            earlier = watched.gradients
            is_used, check = self._uses_gradients(watched), watched.gradients
            if not (is_used and check):
                return None
            if check is earlier and not is_as_read and not check.is_bad():  # the script has worked on them since
                check = watched.read_gradients(self._tracer)
            if check.is_bad():
                if check is not earlier:
                    listener.on_bad_gradients_at_step(_spoiled(check))
                self._report_use(watched, check)
                self._checks.settle()
                self._ledger.stamp()
            return check

    def _settle_gradients(self, watched: WatchedOptimizer) -> None:
        """Work out whether a step has used or skipped gradients that are not simply finite and just read."""
        is_used, gradients = self._uses_gradients(watched), watched.gradients
        if gradients and not is_used and gradients.is_bad():
            self._skip(watched)
        else:
            if gradients and is_used and gradients.is_bad():
                self._report_use(watched, gradients)
            watched.gradients, watched.state = None, _TAKEN
        if gradients and gradients.is_bad():
            self._mark_by_products()

    def _uses_gradients(self, watched: WatchedOptimizer) -> bool:
        """Whether this step uses the gradients that were read. It reads them now if backward() did not make them."""
        optimizer, check = watched.optimizer(), watched.gradients
        has_gradients = any(parameter.grad is not None for parameter in parameters_of(optimizer))
        if has_gradients and (check is None or not (check.subjects or check.is_bad())):
            # They were assigned by hand, as when workers copy theirs to a shared model.
            self._set_gradients(watched, check := watched.read_gradients(self._tracer))
        elif check and watched.read_in != self._ledger.observation.own_updates:  # they belong to this update
            self._set_gradients(watched, check, watched.state)
        if check is None or not (check.is_bad() or self._hand_written):
            return has_gradients
        if isinstance(optimizer, HandWrittenOptimizer):  # its gradients are often cleared right after their use
            return self._has_stepped_by_hand(optimizer)
        if has_gradients and watched.gradient_norm() == 0:
            # zero_grad() also wipes the gradients that were finite, and nan_to_num() does not.
            return not any(math.isfinite(norm) and norm > 0 for norm in check.numbers())
        return has_gradients

    def _report_use(self, watched: WatchedOptimizer, gradients: Check) -> None:
        for detector in self._detectors["on_gradients_used"]:
            detector.on_gradients_used(watched, gradients)

    def _review_unused_gradients(self) -> None:
        """Find out what became of bad gradients that no step has used: they are accumulating, or were skipped."""
        skipped = []
        for watched in self._own(self._doubtful):
            optimizer = watched.optimizer()
            with self._tracer.paused():
                is_open = optimizer is not None and watched.state is not StepState.BY_PRODUCT
                if not (is_open and watched.gradients and watched.gradients.is_bad()):
                    del self._doubtful[watched]
                elif watched.gradient_norm() == 0:
                    self._skip(watched)
                    skipped.append(optimizer)
                else:
                    watched.state = StepState.HELD
        if skipped:
            self._on_done(skipped)
        elif len(self._checks) > _MOST_WAITING_CHECKS:
            with self._tracer.paused():
                self._checks.settle()

    def _skip_what_was_held_back(self) -> None:
        watched, self._held_back = self._held_back, None
        # One that the script has left for another optimizer has given up, and has not skipped.
        if watched and (optimizer := watched.optimizer()) is not None and not self.guards.sites.is_superseded(watched):
            self._skip(watched)
            self._on_done([optimizer])

    def _mark_by_products(self) -> None:
        """After one optimizer has dealt with bad gradients, expect no step for those that others got with them."""
        for watched in self._own(self._doubtful):
            if watched.state is StepState.WAITING:
                watched.state = StepState.BY_PRODUCT

    def _skip(self, watched: WatchedOptimizer) -> None:
        with self._tracer.paused():
            for detector in self._detectors["on_skip"]:
                detector.on_skip(watched)
        watched.gradients, watched.state = None, StepState.SKIPPED
        if self.listener:
            self.listener.on_skip()


def _spoiled(check: Check) -> list[torch.Tensor]:
    return check.bad_among(check.subjects)


def _norm(optimizer: Any) -> float:
    return Check(norms.read([p.detach() for p in parameters_of(optimizer)])).total()
