"""All the detectors, for code that knows nothing about nanbench."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

from nanbench.probe import crashes
from nanbench.probe.frames import Frames
from nanbench.probe.monitor import Monitor
from nanbench.probe.normalisers import NormaliserWatch
from nanbench.probe.observation import Observation, Replay

if TYPE_CHECKING:
    from nanbench.probe.training import TrainingWatch

Detectors = TypeVar("Detectors")


class Observer:
    def __init__(self, seen: Observation, replay: Replay | None, forgiving: bool = False) -> None:
        """When `forgiving`, a fault in a detector ends the watching instead of the training."""
        self._forgiving = forgiving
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
        self.training.install(search_heap, self._shielded(self.training))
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
        self._shielded(self).account_for_the_end(error)
        self.monitor.stop_tracing()

    def account_for_the_end(self, error: BaseException | None) -> None:
        monitor = self.monitor
        if self.training:
            self.training.close()
        if error:
            monitor.crash(error)
        monitor.stamp(monitor.progress.updates + 1)
        if self.training:
            self.training.skipped_to_the_end()
        self._normalisers.close()

    def _shielded(self, detectors: Detectors) -> Detectors:
        return cast(Detectors, _Shield(detectors, self.monitor)) if self._forgiving else detectors


class _Shield:
    def __init__(self, detectors: object, monitor: Monitor) -> None:
        self._detectors, self._monitor = detectors, monitor

    def __getattr__(self, name: str) -> Callable[..., None]:
        def call(*args: object) -> None:
            if not self._monitor.seen.is_blind:
                try:
                    getattr(self._detectors, name)(*args)
                except Exception as fault:
                    self._monitor.seen.went_blind(fault)

        setattr(self, name, call)
        return call
