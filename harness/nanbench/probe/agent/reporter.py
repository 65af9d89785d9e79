"""Writing one process's report to the shared folder as its run goes on, since it may be killed at any time."""

from __future__ import annotations

import contextlib
import errno
import io
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

from nanbench.evidence.observation import Observation
from nanbench.evidence.origin import Origin
from nanbench.evidence.runs import ProcessReport
from nanbench.evidence.swallowed import note_swallowed
from nanbench.probe.agent.shared_folder import SharedFolder
from nanbench.probe.steps.progress import Progress

_SECONDS_BETWEEN_REPORTS = 5.0


class Reporter:
    def __init__(self, shared: SharedFolder, observation: Observation, seeds: dict[str, list[int]]) -> None:
        self.report = ProcessReport(observation, seeds)
        observation.versions["python"] = platform.python_version()
        self.inputs_of: Callable[[Origin], dict[str, Any]] = lambda origin: {}
        self.is_final = False
        """Whether to write nothing more, because what happens from now on is no part of the run."""
        self._shared, self._status, self._has_status = shared, Progress(), False
        self._next_report = 0.0

    def count_update(self) -> None:
        self.write_status(self.report.observation.own_updates)
        if time.monotonic() >= self._next_report:
            self.write()

    def write_status(self, updates: int) -> None:
        """Bring the process's count in shared memory up to date, since a report is written only now and then."""
        self._status.set_updates(updates)
        if not self._has_status:
            self._has_status = True
            with contextlib.suppress(OSError):  # without shared memory, the reports have to do
                self._status.share(self._shared.status_of(self.report.observation.process))

    def write(self) -> None:
        report, observation = self.report, self.report.observation
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        # A data loader can fork thousands of processes with nothing to say.
        has_news = any(
            (
                observation.own_updates,
                observation.detections,
                observation.crash,
                observation.exported,
                observation.warned,
                observation.flow,
                observation.notes,
                observation.warnings,
                report.checkpoints,
            )
        )
        has_gap = observation.is_blind or observation.unwatched
        if self.is_final or not (has_news or has_gap or any(report.seeds.values()) or "." not in observation.process):
            return
        for name in ("torch", "numpy"):
            observation.versions[name] = str(getattr(sys.modules.get(name), "__version__", "not loaded"))
        observation.reported_at = time.time()
        report.inputs = {
            each.clock: report.inputs.get(each.clock) or self._packed(each) for each in observation.exported
        }
        try:
            self._shared.write_report(report)
            self._status.set_write_error(0)
        except OSError as error:  # the disk is full, or this process has outlived the diagnosis
            self._status.set_write_error(error.errno or errno.EIO)
        except Exception:  # another thread has changed the report meanwhile, so the next update tries again
            note_swallowed()
            self._next_report = 0.0
        if has_news or self._status.write_error:
            self.write_status(observation.own_updates)

    def _packed(self, export: Origin) -> bytes:
        """Returns the arrays that went into an exported value as an .npz file, for the harmed process to save."""
        import numpy as np

        inputs, file = self.inputs_of(export).items(), io.BytesIO()
        arrays: dict[str, Any] = {name: value for name, value in inputs if type(value) is np.ndarray and name != "file"}
        if arrays:
            np.savez(file, **arrays)
        return file.getvalue()
