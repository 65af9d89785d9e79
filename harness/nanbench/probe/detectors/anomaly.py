"""torch.autograd.detect_anomaly as a detector, for comparison with the others."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

import torch

from nanbench.probe.detectors.catalogue import ANOMALY_DETECTOR
from nanbench.probe.hooks import torch_private
from nanbench.probe.steps.checks import CheckQueue
from nanbench.probe.steps.detector import Detector
from nanbench.probe.steps.ledger import Ledger
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_TRACEBACK_ENTRY = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)


class AnomalyDetector(Detector):
    """Runs torch's check in the traced updates of a replay that asks for it. It is too slow to run always."""

    def __init__(self, ledger: Ledger, tracer: Tracer, checks: CheckQueue) -> None:
        super().__init__(ledger, tracer, checks)
        self.after_update()

    @property
    def is_needed(self) -> bool:
        return bool(self.ledger.trace_plan and self.ledger.trace_plan.check_anomaly)

    def after_update(self) -> None:
        """Have torch keep the traceback of each forward call, from just before the tracing starts."""
        plan = self.ledger.trace_plan
        is_due = plan and plan.check_anomaly and self.ledger.observation.own_updates + 1 >= plan.trace_from
        if is_due and not torch.is_anomaly_enabled():
            torch_private.shorten_forward_tracebacks()
            torch.autograd.set_detect_anomaly(True, check_nan=False)

    def before_backward(self, losses: list[torch.Tensor], reached: Sequence[WatchedOptimizer]) -> None:
        if self.tracer.is_on and not self.ledger.has_fired(ANOMALY_DETECTOR):
            learnable = [p for watched in reached for p in watched.parameters() if p.requires_grad]
            if learnable and (anomaly := _anomaly_in(losses, learnable)):
                message, forward = anomaly
                self.ledger.record_anomaly(self.tracer.frames.places_to_read(forward))
                self.ledger.fire(ANOMALY_DETECTOR, message)


def _anomaly_in(losses: list[torch.Tensor], parameters: list[torch.Tensor]) -> tuple[str, list[tuple[str, int]]] | None:
    """Returns torch's message and its traceback of the forward call, if it has one.

    The check raises, so it gets a backward pass of its own.
    """
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            with torch.autograd.detect_anomaly():
                ones = [torch.ones_like(loss) for loss in losses]
                torch.autograd.grad(losses, parameters, ones, retain_graph=True, allow_unused=True)
        except RuntimeError as error:
            if "returned nan values" not in str(error):
                raise
            forward = next(filter(None, (_TRACEBACK_ENTRY.findall(str(each.message)) for each in warned)), [])
            return str(error), [(file, int(line)) for file, line in forward]
    return None
