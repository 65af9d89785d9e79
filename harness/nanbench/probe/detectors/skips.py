"""The detector of non-finite values that end the learning without reaching the weights.

The training code may skip every update from some update on, or may stop the run.
"""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from nanbench.evidence.causes import EarlyWarning
from nanbench.evidence.observation import FEWEST_SKIPS, Harm, Incident
from nanbench.probe.introspect.frames import Site
from nanbench.probe.introspect.loops import runs_to_its_end
from nanbench.probe.introspect.parameters import names_of
from nanbench.probe.steps.checks import Check, CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.guards import Hold
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import StepState, WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer


@dataclass
class _SkipStreak:
    """One optimizer's skipped steps, since the last that it took."""

    length: int = 0
    start: Harm | None = None
    longest_recovered: int = 0
    latest: _Unused | None = None

    @property
    def is_endless(self) -> bool:
        # One bad rollout can spoil many minibatches, so earlier streaks set the bar.
        return self.length >= max(FEWEST_SKIPS, 2 * self.longest_recovered)


@dataclass
class _Unused:
    """Gradients that may be bad, or an update that a guard held back, with neither a step nor a skip since."""

    gradients: Check | None
    harm: Harm
    """The harm to declare if the run has stopped on it."""
    callers: list[Site]
    hold: Hold | None = None

    def may_be_bad(self) -> bool:
        return self.gradients is None or self.gradients.may_be_bad()

    def is_bad(self) -> bool:
        return self.gradients is None or self.gradients.is_bad()


class SkipDetector(Detector):
    """Counts each optimizer's skipped steps, and at the end declares harm if they never ended or the run gave up.

    What it keeps outlives the optimizers, which may be gone by the end of a script.
    """

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._streak_of: WeakKeyDictionary[WatchedOptimizer, _SkipStreak] = WeakKeyDictionary()
        self._streaks: list[_SkipStreak] = []
        self._unused: dict[WatchedOptimizer, _Unused] = {}
        self._warning: EarlyWarning | None = None
        self._runs_to_its_end = functools.lru_cache(runs_to_its_end)  # it is asked at every skip

    def on_gradients(self, watched: WatchedOptimizer, gradients: Check) -> None:
        if gradients.finite_norm is None and gradients.may_be_bad() and not self.ledger.is_harmed:
            harm = self.ledger.harm_now("stopped", gradients.origin)
            self._unused[watched] = _Unused(gradients, harm, self.tracer.frames.sites(sys._getframe()))
            if self._was_in_first_run(harm) and gradients.is_bad():
                self._declare_stop(self._unused[watched])
            elif self.ledger.is_lean and not gradients.is_on_device:
                self.ledger.expect(self.harm_if_it_ends())
        elif (unused := self._unused.get(watched)) and not (unused.hold and unused.hold.how == "replaced"):
            del self._unused[watched]

    def on_hold(self, watched: WatchedOptimizer, hold: Hold | None) -> None:
        if hold is None:
            self._unused.pop(watched, None)
        elif not self.ledger.is_harmed:
            harm = replace(self.ledger.harm_now("stopped", hold.origin), guard=hold.guard)
            self._unused[watched] = _Unused(None, harm, hold.callers, hold)
            if self._was_in_first_run(harm):
                self._declare_stop(self._unused[watched])

    def after_step(self, watched: WatchedOptimizer) -> None:
        if self._unused:
            self._unused = {w: u for w, u in self._unused.items() if w is not watched and u.may_be_bad()}
        streak = self._streak_of.get(watched) if self._streaks else None
        if streak and streak.length and watched.state is StepState.TAKEN:
            streak.longest_recovered, streak.length = max(streak.longest_recovered, streak.length), 0
            self.ledger.end_skip_streak()
            self._note_endless_streaks()
            if self._warning and self.ledger.skipping_since is None:
                self.ledger.withdraw(self._warning)
                self._warning = None

    def next_update_to_see(self) -> int:
        return 0 if self._unused or any(streak.length for streak in self._streaks) else sys.maxsize

    def on_skip(self, watched: WatchedOptimizer) -> None:
        unused = self._unused.pop(watched, None)
        if self.ledger.is_harmed:
            return
        if watched not in self._streak_of:
            self._streaks.append(self._streak_of.setdefault(watched, _SkipStreak()))
        streak = self._streak_of[watched]
        streak.length += 1
        streak.latest = unused and replace(unused, gradients=None)  # which would keep the weights alive
        self.ledger.count_skip(streak.length)
        held_back = unused.harm if unused and unused.harm.guard else None
        if unused and held_back:
            self._fire_for(unused)
            self.ledger.count_held_back(held_back.guard, held_back.moment)
        if streak.length == 1:
            origin = watched.gradients.origin if watched.gradients else None
            streak.start = replace(held_back, kind="skipped") if held_back else self.ledger.harm_now("skipped", origin)
            if self._was_in_first_run(streak.start):
                self.ledger.declare(streak.start)
        if streak.is_endless and self.ledger.may_recover:
            self._note_endless_streaks()
            self._warn(streak)

    def _note_endless_streaks(self) -> None:
        start = self._start_of_endless_skipping()
        self.ledger.skipping_since = start.moment.clock if start else None

    def _warn(self, streak: _SkipStreak) -> None:
        """Tell the user now, since only the end of the run can show that the skipping was harm."""
        if streak.start is None or self._warning:
            return
        frames, update = self.tracer.frames, self.ledger.progress.updates + 1
        place = frames.location(streak.latest.callers) if streak.latest else frames.locate(sys._getframe())
        site = frames.responsible(place)
        file = frames.display(site.file)
        why = f"the gradients at {file}:{site.line} were not finite"
        if streak.start.guard:
            why = f"the guard at {streak.start.guard} met a non-finite value"
        message = (
            f"From update {streak.start.moment.update:,}, {streak.length:,} steps in a row were skipped, because "
            f"{why}. Nothing is learned for as long as that lasts."
        )
        self._warning = EarlyWarning("skipping", update, file, site.line, "", message, excerpt=frames.excerpt(site))
        self.ledger.warn(self._warning)

    def harm_if_it_ends(self) -> Harm | None:
        if not (self._unused or self._streaks):
            return None
        stops = (unused.harm for watched, unused in self._last_unused() if self._has_given_up(watched, unused, None))
        harms = filter(None, (*stops, self._start_of_endless_skipping()))
        return next((harm for harm in harms if harm.moment.clock >= self.ledger.observation.newest_began), None)

    def at_end(self, is_early: bool | None) -> None:
        if self.ledger.may_recover:
            self._pass_over_replaced()
        for watched, unused in self._last_unused():
            if self.ledger.is_harmed:
                break
            if self._has_given_up(watched, unused, is_early):
                self._declare_stop(unused)
            else:
                self.on_skip(watched)
        if (start := self._start_of_endless_skipping()) and not self.ledger.is_harmed:
            self.ledger.declare(start)

    def _last_unused(self) -> list[tuple[WatchedOptimizer, _Unused]]:
        """Returns the bad gradients and the held updates that were meant for a step, and have had none."""
        found = []
        for watched, unused in list(self._unused.items()):
            # An optimizer that never steps, while others go on, only shares parameters with them.
            is_idle = watched.thread is None and self.ledger.observation.own_updates >= unused.harm.own_update
            if not (is_idle or watched.state is StepState.BY_PRODUCT) and unused.is_bad():
                found.append((watched, unused))
        return found

    def _start_of_endless_skipping(self) -> Harm | None:
        starts = (streak.start for streak in self._streaks if streak.start and streak.is_endless)
        return min(starts, key=lambda harm: harm.moment.order, default=None)

    def _pass_over_replaced(self) -> None:
        """Count as incidents the optimizers that gave up or got stuck before the script went on to other weights."""
        began, frames = self.ledger.observation.newest_began, self.tracer.frames
        ends = [(streak.latest, streak.length) for streak in self._streaks if streak.is_endless]
        ends += [
            (each, 1)
            for w, each in self._unused.items()
            if (each.harm.guard or w.state is StepState.WAITING) and each.is_bad()
        ]
        for end, lost in ends:
            if end and end.harm.moment.clock < began:
                excerpt = frames.excerpt(frames.location(end.callers).user)
                self.ledger.recover(Incident(end.harm, excerpt, "replaced", lost_updates=lost))
        self._unused = {watched: each for watched, each in self._unused.items() if each.harm.moment.clock >= began}
        self._streaks = [each for each in self._streaks if not (each.latest and each.latest.harm.moment.clock < began)]

    def _has_given_up(self, watched: WatchedOptimizer, unused: _Unused, is_early: bool | None) -> bool:
        """Tell a run that gave up on its last update from one that only skipped it."""
        streak = self._streak_of.get(watched, _SkipStreak())
        if streak.is_endless:
            return False
        if is_early is not None:
            return is_early
        if unused.hold and unused.hold.how in ("went on", "replaced") and not streak.length:
            return False
        own_lines = tuple(site for site in unused.callers if self.tracer.frames.is_users(site.file))
        return streak.length >= streak.longest_recovered and not self._runs_to_its_end(own_lines)

    def _declare_stop(self, unused: _Unused) -> None:
        self._fire_for(unused)
        self.checks.settle()
        self.ledger.stamp()
        if not self.ledger.is_harmed:
            tensors = unused.gradients.bad_among(names_of(unused.gradients.subjects)) if unused.gradients else []
            self.ledger.declare(replace(unused.harm, tensors=tensors))

    def _fire_for(self, unused: _Unused) -> None:
        if unused.hold and unused.hold.is_of_a_loss:
            self.ledger.fire("loss", clock=unused.harm.moment.clock)

    def _was_in_first_run(self, harm: Harm) -> bool:
        """Whether this replay has reached the harm that its first run could know of only at the end."""
        first = self.ledger.trace_plan.harm if self.ledger.trace_plan else None
        return first is not None and (first.kind, first.own_update) == (harm.kind, harm.own_update)
