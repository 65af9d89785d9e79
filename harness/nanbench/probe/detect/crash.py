"""The detector of exceptions that a non-finite value caused."""

from __future__ import annotations

from nanbench.probe.detect.detector import Detector
from nanbench.probe.introspect import crashes


class CrashDetector(Detector):
    def on_error(self, error: BaseException) -> None:
        crash = crashes.describe(error, self.tracer.frames)
        self.ledger.record_crash(crash)
        if crash.numerical:
            self.ledger.fire("crash", f"{crash.type}: {crash.message}")
            self.ledger.harm("crash", [], self.tracer.origin_of_error(error))
