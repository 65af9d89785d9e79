"""The readings of one update, which wait for its end so that one synchronisation fetches them all."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from nanbench.probe import norms
from nanbench.probe.monitor import Monitor
from nanbench.probe.parameters import names_of, state_names, state_of
from nanbench.probe.trace.labels import Label


@dataclass(eq=False, slots=True)
class Check:
    detector: str
    reading: norms.Reading
    subjects: Sequence[torch.Tensor] = ()
    optimizer: Any = None
    clock: float = field(default_factory=time.time)
    label: Label | None = None
    applied: bool = False
    """For gradients: an optimizer step was taken with them, rewritten or not."""

    def numbers(self) -> list[float]:
        """Synchronises if the reading is still on the device."""
        if not isinstance(self.reading, list):
            (self.reading,) = norms.resolve([self.reading])
        return self.reading

    def is_bad(self) -> bool:
        return not math.isfinite(norms.total(self.numbers()))

    def bad_names(self) -> list[str]:
        if self.detector == "optimizer_state":
            known = state_names(self.optimizer)
            names = [known.get(id(tensor), "optimizer state") for tensor in self.subjects]
        else:
            names = names_of(self.subjects)
        return [name for name, norm in zip(names, self.numbers(), strict=False) if not math.isfinite(norm)]


class PendingChecks:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._checks: list[Check] = []
        self.hazard_alarm: float | None = None

    def __len__(self) -> int:
        return len(self._checks)

    def __contains__(self, check: Check) -> bool:
        return check in self._checks

    def clear(self) -> None:
        self._checks = []

    def add(self, check: Check, suspects: Sequence[torch.Tensor] = ()) -> Check:
        """While tracing, a bad reading is blamed on `suspects` at once, before their values change."""
        if suspects and self._monitor.tracer and check.is_bad():
            check.label = self._monitor.blame(suspects)
        self._checks.append(check)
        return check

    def settle(self) -> dict[str, float]:
        """Fetch the waiting readings. Returns each detector's last one, or its first bad one."""
        checks, self._checks = self._checks, []
        totals: dict[str, float] = {}
        for check, numbers in zip(checks, norms.resolve([check.reading for check in checks]), strict=True):
            check.reading, total = numbers, norms.total(numbers)
            if math.isfinite(totals.get(check.detector, 0.0)):
                totals[check.detector] = total
            if check.detector == "hazard":
                self._weigh_hazard(total, check.clock)
            elif not math.isfinite(total):
                self._report(check)
        return totals

    def _weigh_hazard(self, value: float, clock: float) -> None:
        if math.isnan(value):
            return
        monitor, seen = self._monitor, self._monitor.seen
        seen.hazard_peak = value if seen.hazard_peak is None else max(seen.hazard_peak, value)
        monitor.plot("hazard", value, monitor.progress.updates + 1)
        if self.hazard_alarm is not None and value > self.hazard_alarm:
            monitor.fire("hazard", clock=clock)

    def _report(self, check: Check) -> None:
        monitor = self._monitor
        if check.detector == "gradients" and check.subjects and not monitor.has_fired("gradients"):
            monitor.seen.gradient_pattern = dict(zip(names_of(check.subjects), check.numbers(), strict=True))
        monitor.fire(check.detector, clock=check.clock)
        if check.detector == "weights" and not monitor.has_fired("optimizer_state"):
            whole = Check("optimizer_state", norms.read(state_of(check.optimizer, whole=True)))
            if whole.is_bad():
                monitor.fire("optimizer_state", clock=check.clock)
        if monitor.is_harmed:
            return
        if check.detector == "gradients" and check.applied:
            monitor.harm("gradients", check.bad_names(), check.label)
        elif check.detector == "weights":
            monitor.harm("weights", check.bad_names(), check.label)
        elif check.detector == "optimizer_state":
            monitor.harm("optimizer_state", check.bad_names(), check.label)
