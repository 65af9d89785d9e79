"""The detector of a non-finite loss. That alone is no harm, because its gradients may be finite or go unused."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check
from nanbench.probe.detect.detector import Detector
from nanbench.probe.detect.optimizers import WatchedOptimizer


class LossDetector(Detector):
    def before_backward(self, losses: list[torch.Tensor], reached: Sequence[WatchedOptimizer]) -> None:
        is_at_hand = len(losses) == 1 and losses[0].numel() == 1 and not norms.is_asynchronous(losses[0])
        if not is_at_hand:
            self.checks.add(Check(norms.read([loss.detach() for loss in losses])), self._judge)
        elif math.isfinite(loss := losses[0].item()):
            self.ledger.measure("loss", loss)
        else:
            self._judge(Check([loss]))

    def _judge(self, check: Check) -> None:
        self.ledger.measure("loss", loss := check.total())
        if not math.isfinite(loss):
            self.ledger.fire("loss", clock=check.clock)
