"""The detector of a scenario's hazard passing its alarm level."""

from __future__ import annotations

import math
from functools import partial

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check
from nanbench.probe.detect.detector import Detector


class HazardDetector(Detector):
    def on_hazard(self, value: torch.Tensor | float, alarm: float | None) -> None:
        if isinstance(value, torch.Tensor) and norms.is_asynchronous(value):
            check = Check(value.detach().double().reshape(1))
        else:
            check = Check([float(value.item() if isinstance(value, torch.Tensor) else value)])
        self.checks.add(check, partial(self._judge, alarm))

    def _judge(self, alarm: float | None, check: Check) -> None:
        value = check.total()
        if not math.isnan(value):
            self.ledger.record_hazard(value)
            if alarm is not None and value > alarm:
                self.ledger.fire("hazard", clock=check.clock)
