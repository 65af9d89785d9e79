"""The detector of an infinite divisor that ends the learning by making every gradient 0."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from nanbench.evidence.flow import infinite_divisors
from nanbench.evidence.observation import FEWEST_SKIPS, Harm
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detector, RoutineStep
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import HUGE, WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer


@dataclass
class _ZeroStreak:
    start: Harm
    length: int = 0
    is_clipped_away: bool = False


class ZeroGradientDetector(Detector):
    """Declares harm at the end if an optimizer's gradients were 0 from some update on, and an infinity explains it.

    That is a divisor that the meter saw to be infinite, or clipping by a norm that overflowed. Gradients that are 0
    with no such cause, as when a task is solved, are no harm.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._streaks: dict[WatchedOptimizer, _ZeroStreak] = {}
        self._norms: WeakKeyDictionary[WatchedOptimizer, Check] = WeakKeyDictionary()

    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        if gradients.finite_norm is not None and 0 < gradients.finite_norm < HUGE:
            if self._streaks or self._norms:
                self._streaks.pop(watched, None)
                self._norms.pop(watched, None)
        else:
            self._norms[watched] = gradients

    def after_step(self, watched: WatchedOptimizer) -> None:
        if self._norms and (raw := self._norms.pop(watched, None)):
            self.checks.add(raw, lambda check: self._judge(watched, check.total()))

    def after_routine_updates(self, updates: Sequence[RoutineStep]) -> None:
        for _, watched, _ in updates if self._streaks else ():
            self._streaks.pop(watched, None)

    def _judge(self, watched: WatchedOptimizer, norm: float) -> None:
        is_clipped_away = HUGE <= norm < float("inf") and watched.has_only_zero_gradients()
        if norm == 0 or is_clipped_away:
            streak = self._streaks.setdefault(watched, _ZeroStreak(self.ledger.harm_now("zeroed", None)))
            streak.length, streak.is_clipped_away = streak.length + 1, is_clipped_away
        else:
            self._streaks.pop(watched, None)

    def harm_if_it_ends(self) -> Harm | None:
        for streak in (each for each in self._streaks.values() if each.length >= FEWEST_SKIPS):
            if streak.is_clipped_away:
                return replace(streak.start, tensors=["the norm by which they are clipped"])
            if divisors := infinite_divisors(self.tracer.meter.flow):
                return replace(streak.start, tensors=[divisors[0].name])
        return None

    def at_end(self, is_early: bool | None) -> None:
        if (harm := self.harm_if_it_ends()) and not self.ledger.is_harmed:
            self.ledger.declare(harm)
