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
        self._length, self._longest_recovered = 0, max(self._longest_recovered, self._length)

    def step_skipped(self, label: Label | None) -> None:
        self._length += 1
        if self._length > 1:
            return
        monitor, seen, now = self._monitor, self._monitor.seen, time.time()
        moment = Moment(monitor.progress.updates + 1, monitor.progress.env_steps, now - monitor.started, now)
        origin = describe(label, monitor.frames) if label else None
        self._start = Harm("skipped", moment, seen.own_updates + 1, seen.rollout_start, origin=origin)
        # A replay knows from the first run which streak never ends.
        if monitor.replay and monitor.replay.skips_from == self._start.own_update and not monitor.is_harmed:
            monitor.declare(self._start)

    @property
    def harm(self) -> Harm | None:
        """For the end of the run. One bad rollout can spoil many minibatches, so earlier streaks set the bar."""
        return self._start if self._length >= max(FEWEST_SKIPS, 2 * self._longest_recovered) else None
