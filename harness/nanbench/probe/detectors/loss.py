"""The detector of a non-finite loss. That alone is no harm, because its gradients may be finite or go unused."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.optimizers import WatchedOptimizer


class LossDetector(Detector):
    def before_backward(self, losses: list[torch.Tensor], reached: Sequence[WatchedOptimizer]) -> None:
        is_one_number = len(losses) == 1 and losses[0].numel() == 1
        check = Check(norms.read_number(losses[0]) if is_one_number else norms.read([loss.detach() for loss in losses]))
        if check.is_on_device:
            self.checks.add(check, self._judge)
        else:
            self._judge(check)

    def _judge(self, check: Check) -> None:
        self.ledger.measure("loss", loss := check.total())
        if not math.isfinite(loss):
            self.ledger.fire("loss", clock=check.clock)
