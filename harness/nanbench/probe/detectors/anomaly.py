"""torch.autograd.detect_anomaly as a detector, for comparison with the others."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import torch

from nanbench.probe.detectors.catalogue import ANOMALY_DETECTOR
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.optimizers import WatchedOptimizer


class AnomalyDetector(Detector):
    """Runs torch's check in the traced updates of a replay that asks for it. It is too slow to run always."""

    @property
    def is_needed(self) -> bool:
        return bool(self.ledger.trace_plan and self.ledger.trace_plan.check_anomaly)

    def before_backward(self, losses: list[torch.Tensor], reached: Sequence[WatchedOptimizer]) -> None:
        if self.tracer.is_on and not self.ledger.has_fired(ANOMALY_DETECTOR):
            learnable = [p for watched in reached for p in watched.parameters() if p.requires_grad]
            if learnable and (message := _anomaly_in(losses, learnable)):
                self.ledger.fire(ANOMALY_DETECTOR, message)


def _anomaly_in(losses: list[torch.Tensor], parameters: list[torch.Tensor]) -> str | None:
    """Returns torch's message, if it has one. The check raises, so it gets a backward pass of its own."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with torch.autograd.detect_anomaly():
                ones = [torch.ones_like(loss) for loss in losses]
                torch.autograd.grad(losses, parameters, ones, retain_graph=True, allow_unused=True)
        except RuntimeError as error:
            if "returned nan values" not in str(error):
                raise
            return str(error)
    return None
