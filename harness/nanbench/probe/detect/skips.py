"""The detector of non-finite gradients that end the learning without reaching the weights.

A guard in the training code may skip every step from some update on, or may stop the run.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from nanbench.probe.data.observation import Harm, HarmKind
from nanbench.probe.detect.checks import Check, CheckQueue
from nanbench.probe.detect.detector import Detector
from nanbench.probe.detect.ledger import Ledger
from nanbench.probe.detect.optimizers import StepState, WatchedOptimizer
from nanbench.probe.introspect.frames import Owner, Site
from nanbench.probe.introspect.loops import runs_to_its_end
from nanbench.probe.introspect.parameters import names_of
from nanbench.probe.trace.tracer import Tracer

# More halvings than GradScaler needs to find its scale.
FEWEST_SKIPS = 32


@dataclass
class _Streak:
    """One optimizer's skipped steps, since the last that it took."""

    length: int = 0
    start: Harm | None = None
    longest_recovered: int = 0

    @property
    def is_endless(self) -> bool:
        # One bad rollout can spoil many minibatches, so earlier streaks set the bar.
        return self.length >= max(FEWEST_SKIPS, 2 * self.longest_recovered)


class SkipDetector(Detector):
    """Counts each optimizer's skipped steps, and at the end declares harm if they never ended or the run gave up."""

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._streak_of: WeakKeyDictionary[WatchedOptimizer, _Streak] = WeakKeyDictionary()
        self._streaks: list[_Streak] = []
        """They outlive their optimizers, which may be gone by the end of a script."""
        self._callers: Sequence[Site] = ()
        """The stack of the latest backward() whose gradients were not known to be finite."""

    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        if not isinstance(gradients.reading, list) or gradients.is_bad():
            self._callers = self.tracer.frames.sites(sys._getframe())
            if self._first_run_had("stopped") and gradients.is_bad():
                self.checks.settle()
                self._stop(gradients)

    def after_step(self, watched: WatchedOptimizer) -> None:
        streak = self._streak_of.get(watched) if self._streaks else None
        if streak and streak.length and watched.state is StepState.TAKEN:
            streak.longest_recovered, streak.length = max(streak.longest_recovered, streak.length), 0
            self.ledger.end_skip_streak()

    def on_skip(self, watched: WatchedOptimizer) -> None:
        ledger = self.ledger
        if ledger.is_harmed:
            return
        if watched not in self._streak_of:
            self._streaks.append(self._streak_of.setdefault(watched, _Streak()))
        streak = self._streak_of[watched]
        streak.length += 1
        ledger.count_skip(streak.length)
        if streak.length == 1:
            moment, observation = ledger.moment(ledger.progress.updates + 1), ledger.observation
            origin = watched.gradients.origin if watched.gradients else None
            streak.start = Harm("skipped", moment, observation.own_updates + 1, observation.rollout_start, [], origin)
            if self._first_run_had("skipped"):
                ledger.declare(streak.start)

    def at_end(self, unused: Sequence[WatchedOptimizer], is_early: bool | None) -> None:
        for watched in unused:
            if watched.gradients and watched.gradients.is_bad() and not self.ledger.is_harmed:
                if self._stopped_the_run(self._streak_of.get(watched, _Streak()), is_early):
                    self._stop(watched.gradients)
                else:
                    self.on_skip(watched)
                    watched.gradients, watched.state = None, StepState.SKIPPED
        starts = [streak.start for streak in self._streaks if streak.start and streak.is_endless]
        if starts and not self.ledger.is_harmed:
            self.ledger.declare(min(starts, key=lambda harm: harm.moment.order))

    def _stopped_the_run(self, streak: _Streak, is_early: bool | None) -> bool:
        """Tell a run that gave up on its last gradients from one that only skipped its last step."""
        if streak.is_endless or is_early is not None:
            return bool(is_early) and not streak.is_endless
        if streak.length < streak.longest_recovered:
            return False
        return not runs_to_its_end([s for s in self._callers if self.tracer.frames.owner(s.file) is Owner.USER])

    def _stop(self, gradients: Check) -> None:
        self.ledger.harm("stopped", gradients.bad_among(names_of(gradients.subjects)), gradients.origin)
        self.ledger.stamp()

    def _first_run_had(self, kind: HarmKind) -> bool:
        """Whether this replay has reached such harm, which its first run could know of only at the end."""
        harm = self.ledger.replay.harm if self.ledger.replay else None
        is_due = harm is not None and (harm.kind, harm.own_update) == (kind, self.ledger.observation.own_updates + 1)
        return is_due and not self.ledger.is_harmed
