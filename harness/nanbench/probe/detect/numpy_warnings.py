"""The detector of numpy's floating-point warnings."""

from __future__ import annotations

from types import FrameType

from nanbench.probe.detect.detector import Detector


class NumpyWarningDetector(Detector):
    def on_numpy_warning(self, message: str, frame: FrameType) -> None:
        if not self.ledger.has_fired("numpy_warning"):
            frames = self.tracer.frames
            site = frames.responsible(frames.locate(frame))
            self.ledger.record_numpy_warning(message)
            self.ledger.fire("numpy_warning", f"{message} ({frames.display(site.file)}:{site.line})")
