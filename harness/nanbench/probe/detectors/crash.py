"""The detector of exceptions that a non-finite value caused."""

from __future__ import annotations

from dataclasses import replace

from nanbench.evidence.observation import Crash
from nanbench.evidence.origin import Origin
from nanbench.probe.introspect import crashes
from nanbench.probe.steps.checks import CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.trace.tracer import Tracer

_MOST_UNREAD = 16


class CrashDetector(Detector):
    """Records each exception that ends the run or a thread, and at the end each task's that nobody has fetched."""

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self._unread: dict[object, tuple[Crash, Origin | None]] = {}

    def on_error(self, error: BaseException) -> None:
        self._record(*self._describe(error))

    def on_failed_task(self, task: object, error: BaseException | None) -> None:
        if error is None:
            self._unread.pop(task, None)
        elif len(self._unread) < _MOST_UNREAD:  # described now, because the exception would keep its frames alive
            self._unread[task] = self._describe(error)

    def at_end(self, is_early: bool | None) -> None:
        for crash, origin in list(self._unread.values()):
            crash.thread, crash.is_task = None, True
            self._record(crash, origin)

    def _describe(self, error: BaseException) -> tuple[Crash, Origin | None]:
        crash = crashes.describe(error, self.tracer.frames)
        return crash, self.tracer.origin_of_error(error) if crash.numerical else None

    def _record(self, crash: Crash, origin: Origin | None) -> None:
        self.ledger.record_crash(crash)
        if crash.is_harm:
            self.ledger.fire("crash", crash.text)
            self.ledger.harm("refused" if crash.is_refusal else "crash", [], origin)


def record_device_assert(ledger: Ledger, crash: Crash | None) -> None:
    """Record a GPU kernel's failed assertion. `crash` is None when nanbench met it before the training code did."""
    is_poisoned = ledger.has_fired("weights")
    if crash:
        reason = "The weights were already non-finite." if is_poisoned else "The assertion does not name its value."
        ledger.record_crash(replace(crash, numerical=is_poisoned, reason=reason))
        if is_poisoned:
            ledger.fire("crash", crash.text)
    ledger.stamp()
    if not ledger.is_harmed:
        ledger.record_clean_until(ledger.observation.own_updates)  # or a replay would be traced from its start
        ledger.declare(replace(ledger.harm_now("device_assert", None), is_confirmed=False))
