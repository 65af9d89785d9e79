"""All the detectors, for code that knows nothing about nanbench."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nanbench.probe import crashes
from nanbench.probe.frames import Frames
from nanbench.probe.monitor import Monitor
from nanbench.probe.normalisers import NormaliserWatch
from nanbench.probe.observation import Observation, Replay

if TYPE_CHECKING:
    from nanbench.probe.training import TrainingWatch


class Observer:
    def __init__(self, seen: Observation, replay: Replay | None) -> None:
        self.monitor = Monitor(Frames(), replay=replay)
        self.monitor.seen = seen
        self.training: TrainingWatch | None = None
        self._normalisers = NormaliserWatch(self.monitor)
        self.monitor.on_update.append(lambda: self._normalisers.look())

    def start(self) -> None:
        self.monitor.start()

    def watch_torch(self, search_heap: bool = False) -> TrainingWatch:
        from nanbench.probe.training import TrainingWatch

        self.training = TrainingWatch(self.monitor)
        self.training.install(search_heap)
        return self.training

    def restart(self, seen: Observation, replay: Replay | None) -> None:
        """For a forked child, which keeps the hooks and starts a ledger of its own."""
        self._normalisers = NormaliserWatch(self.monitor)
        if self.training:
            self.training.forget_pending()
        self.monitor.restart(seen, replay)

    def consider_exit(self, stop: SystemExit) -> None:
        """An exit is a crash if it is the script's own answer to a non-finite value."""
        if crashes.describe(stop, self.monitor.frames).numerical:
            self.monitor.crash(stop)

    def close(self, error: BaseException | None) -> None:
        monitor = self.monitor
        if self.training:
            self.training.close()
        if error:
            monitor.crash(error)
        monitor.stamp(monitor.progress.updates + 1)
        self._normalisers.close()
        monitor.stop_tracing()
