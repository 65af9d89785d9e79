"""Running a training function under the detectors, in one process of a trial."""

from __future__ import annotations

import hashlib
import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from nanbench.errors import Skip
from nanbench.probe.attempt import POISON_DETECTORS, Report, Setup
from nanbench.probe.device_audit import DeviceAudit
from nanbench.probe.frames import Frames
from nanbench.probe.monitor import Monitor
from nanbench.probe.parameters import parameters_of
from nanbench.probe.patching import intercept
from nanbench.probe.progress import Progress
from nanbench.probe.training import TrainingWatch
from nanbench.probe.trial import Trial


class Session:
    def __init__(
        self,
        setup: Setup,
        process: str = "main",
        progress: Progress | None = None,
        started: float | None = None,
    ) -> None:
        self.setup = setup
        self.progress = progress or Progress(setup.budget)
        replay = setup.replays.get(process) if setup.replays else None
        self.monitor = Monitor(Frames([setup.user_root]), process, replay, self.progress, started)
        self.report = Report(observations=[self.monitor.seen])
        self.watch = TrainingWatch(self.monitor) if setup.watched else None
        self.workers_started = 0
        self._optimizers: list[torch.optim.Optimizer] = []
        self._counted: torch.optim.Optimizer | None = None

    def run(self, train: Callable[[Trial], Any], seed: int) -> Any:
        """Returns what `train` does. An exception other than `Skip` is recorded, not raised."""
        torch.set_num_threads(1)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        self._install()
        began, result = time.process_time(), None
        try:
            result = train(Trial(self))
        except Skip:
            raise
        except (Exception, SystemExit) as error:
            if self.watch:
                self.watch.close()
            self.monitor.crash(error)
        self.report.cpu_seconds += time.process_time() - began
        self._finish()
        return result

    def count_updates_of(self, optimizer: torch.optim.Optimizer) -> None:
        self._counted = optimizer
        if self.watch:
            self.watch.counted = optimizer

    def require_detector(self, detector: str) -> None:
        if detector not in self.setup.detectors:
            raise LookupError(f"the detector {detector!r} is not listed in Scenario.detectors")

    def _install(self) -> None:
        monitor = self.monitor
        intercept(monitor.undo, torch.optim.Optimizer, "__init__", self._remember)
        if self.setup.audit_devices:
            DeviceAudit(monitor.frames, self.report.device_faults).install(monitor.undo)
        if self.watch:
            self.watch.pending.hazard_alarm = self.setup.hazard_alarm
            monitor.on_update.append(self._stop_if_done)
            monitor.start()
            self.watch.install()
        else:
            monitor.undo.callback(register_optimizer_step_post_hook(self._count_bare_step).remove)

    def _remember(self, create: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any) -> None:
        create(optimizer, *args, **kwargs)
        self._optimizers.append(optimizer)

    def _count_bare_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._counted is None or optimizer is self._counted:
            self.progress.finish_update(0)

    def _stop_if_done(self) -> None:
        seen = self.monitor.seen
        if self.setup.replays is not None and (seen.harm or seen.diverged_at):
            self.progress.stop_by(0)
        for detector in POISON_DETECTORS:
            if detector in seen.detections:
                self.progress.stop_by(seen.detections[detector].update + self.setup.aftermath)

    def _finish(self) -> None:
        if self.watch:
            self.watch.close()
            if self.progress.updates < self.progress.stop_at:
                self.watch.stopped_on_bad_gradients()
        self.monitor.stamp(self.progress.updates + 1)
        self.monitor.stop()
        self.report.updates = self.progress.updates
        self.report.seconds = time.time() - self.monitor.started
        weights = [p.detach().cpu().double() for o in self._optimizers for p in parameters_of(o)]
        if weights and all(weight.isfinite().all() for weight in weights):
            data = b"".join(weight.numpy().tobytes() for weight in weights)
            self.report.weights_digest = hashlib.sha256(data).hexdigest()[:16]
