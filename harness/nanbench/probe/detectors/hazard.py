"""The detector of a scenario's hazard passing its alarm level."""

from __future__ import annotations

import math
from functools import partial

import torch

from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.detector import Detector


class HazardDetector(Detector):
    def on_hazard(self, value: torch.Tensor | float, alarm: float | None) -> None:
        reading = norms.read_number(value) if isinstance(value, torch.Tensor) else [float(value)]
        self.checks.add(Check(reading), partial(self._judge, alarm))

    def _judge(self, alarm: float | None, check: Check) -> None:
        value = check.total()
        if not math.isnan(value):
            self.ledger.record_hazard(value)
            if alarm is not None and value > alarm:
                self.ledger.fire("hazard", clock=check.clock)
