"""The detector of non-finite weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from weakref import WeakKeyDictionary

from nanbench.probe.introspect.parameters import names_of
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detector, RoutineStep
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_ROUNDING = 1e-7


class WeightDetector(Detector):
    """Reads the weights after each step that could have spoiled them. Their norms also tell a replay is the same run.

    Weights that go unread can still be spoiled behind the optimizer's back, as through `.data`. That shows in the
    next loss or gradients, so they are read then, and before an error, a save or the end. The harm is dated to their
    last step.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._unread: dict[WatchedOptimizer, int] = {}
        """The update of each optimizer's last step, if its weights have not been read since."""
        self._pace = ledger.schedule.weight_readings
        self._first_norms: WeakKeyDictionary[WatchedOptimizer, float | None] = WeakKeyDictionary()

    def on_optimizer(self, watched: WatchedOptimizer) -> None:
        if self.ledger.is_trial and watched not in self._first_norms:
            self._first_norms[watched] = None
            rates = (group.get("lr") for group in getattr(watched.optimizer(), "param_groups", ()))
            self.ledger.record_learning_rates([rate for rate in rates if isinstance(rate, (int, float))])

    def before_first_backward(self, reached: Sequence[WatchedOptimizer]) -> None:
        weights = [p.detach() for watched in reached for p in watched.parameters()]
        self.ledger.pass_landmark(0, Check(norms.read(weights)).total())

    def after_step(self, watched: WatchedOptimizer) -> None:
        update = self.ledger.observation.own_updates + 1
        is_due = update >= self._pace.next_update
        if self._unread and self.ledger.is_loss_bad:
            self.catch_up()
        if self.ledger.is_lean and watched.is_harmless and not is_due:
            self._unread[watched] = update
            return
        if is_due:
            self._pace.count_a_turn(update)
        self._unread.pop(watched, None)
        check = self._read(watched)
        if check.finite_norm is None:
            self.checks.add(check, partial(self._judge, watched))
        else:
            self._measure(watched, check.finite_norm)

    def next_update_to_see(self) -> int:
        return self._pace.next_update

    def after_routine_updates(self, updates: Sequence[RoutineStep]) -> None:
        self._unread.update({watched: update for update, watched, _ in updates})

    def on_gradients_used(self, watched: WatchedOptimizer, gradients: Check) -> None:
        self.catch_up()

    def on_skip(self, watched: WatchedOptimizer) -> None:
        self.catch_up()

    def catch_up(self) -> None:
        unread, self._unread = self._unread, {}
        for watched, update in sorted(unread.items(), key=lambda item: item[1]):
            optimizer = watched.optimizer()  # held, or it could be collected before its weights are read
            if optimizer is not None:
                check = self._read(watched)
                self.ledger.measure_late(update, check.total())
                watched.weight_norm = check.finite_norm
                if check.is_bad():
                    self.ledger.harm_late(update, check.bad_among(names_of(check.subjects)), check.origin)

    def _read(self, watched: WatchedOptimizer) -> Check:
        check = watched.read_weights(self.tracer)
        watched.weight_norm = check.finite_norm
        return check

    def _measure(self, watched: WatchedOptimizer, norm: float) -> None:
        self.ledger.measure("weights", norm)
        if self.ledger.is_trial and not self.ledger.observation.has_moved:
            if (first := self._first_norms.get(watched)) is None:
                self._first_norms[watched] = norm
            else:
                self.ledger.record_movement(not math.isclose(norm, first, rel_tol=_ROUNDING))

    def _judge(self, watched: WatchedOptimizer, check: Check) -> None:
        watched.weight_norm = check.finite_norm
        self._measure(watched, norm := check.total())
        if not math.isfinite(norm):
            self.ledger.fire("weights", clock=check.clock)
            if not self.ledger.is_harmed:
                self.ledger.harm("weights", check.bad_among(names_of(check.subjects)), check.origin)
