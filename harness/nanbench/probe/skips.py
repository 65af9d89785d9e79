"""Harm behind a guard: an optimizer whose every step is skipped, to the end of the run, has stopped learning."""

from __future__ import annotations

import time

from nanbench.probe.monitor import Monitor
from nanbench.probe.observation import Harm, Moment
from nanbench.probe.trace.labels import Label, describe

# More halvings than GradScaler needs to find its scale.
FEWEST_SKIPS = 32


class SkipStreak:
    """One optimizer's steps that were skipped for non-finite gradients, since the last that it took."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._length = self._longest_recovered = 0
        self._start: Harm | None = None

    def step_taken(self) -> None:
        if self._length:
            self._longest_recovered = max(self._longest_recovered, self._length)
            self._length = self._monitor.seen.skips_in_a_row = 0

    def step_skipped(self, label: Label | None) -> None:
        monitor, seen, now = self._monitor, self._monitor.seen, time.time()
        if monitor.is_harmed:
            return
        self._length += 1
        seen.skipped_updates += 1
        seen.skips_in_a_row = self._length
        if self._length > 1:
            return
        moment = Moment(monitor.progress.updates + 1, monitor.progress.env_steps, now - monitor.started, now)
        origin = describe(label, monitor.frames) if label else None
        self._start = Harm("skipped", moment, seen.own_updates + 1, seen.rollout_start, origin=origin)
        # A replay knows from the first run which streak never ends.
        if monitor.replay and monitor.replay.skips_from == self._start.own_update:
            monitor.declare(self._start)

    @property
    def harm(self) -> Harm | None:
        """For the end of the run. One bad rollout can spoil many minibatches, so earlier streaks set the bar."""
        return self._start if self._length >= max(FEWEST_SKIPS, 2 * self._longest_recovered) else None
