"""The detector of numpy's floating-point warnings."""

from __future__ import annotations

from types import FrameType

from nanbench.probe.steps.detector import Detector


class NumpyWarningDetector(Detector):
    """Records the first warning, and each line that warns as a suspect for a later harm."""

    def on_numpy_warning(self, message: str, frame: FrameType) -> None:
        if first_of_its_line := self.tracer.on_warning(message, frame):
            self.ledger.fire("numpy_warning", f"{message} ({first_of_its_line.file}:{first_of_its_line.line})")
            self.ledger.record_warning(first_of_its_line)
