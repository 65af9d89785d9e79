"""What the probe keeps for each optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any
from weakref import ref

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check
from nanbench.probe.trace.tracer import Tracer

Signature = tuple[list[int], list[Any]]
"""Numbers to compare, and the objects that must stay alive for them to mean anything."""


class StepState(Enum):
    """What became of an optimizer's latest gradients."""

    WAITING = "backward() has made them, and no step has used them yet"
    BY_PRODUCT = "they came with another optimizer's bad gradients, and may never have been meant for a step"
    HELD = "they are not finite and have outlasted another backward(), so no later reading may replace this one"
    TAKEN = "a step was taken"
    SKIPPED = "they were not finite, and were dropped without a step"


class WatchedOptimizer:
    """One optimizer's place in its cycle of backward() and step(). It does not keep the optimizer alive."""

    def __init__(self, optimizer: ref[Any]) -> None:
        self.optimizer = optimizer
        self.state = StepState.TAKEN
        self.gradients: Check | None = None
        """The raw gradients that its next step will use."""
        self.thread: int | None = None
        """The thread that last stepped it."""
        self.signature: Signature = [], []
        """Tells whether a backward pass has touched its gradients."""
        self.weights, self.moments = norms.RepeatedReader(), norms.RepeatedReader()


def traced_check(
    tracer: Tracer, reading: norms.Reading, tensors: Sequence[torch.Tensor], subjects: Sequence[Any] | None = None
) -> Check:
    """Returns a check of `tensors`. While tracing, a bad one gets its origin now, before their values change."""
    check = Check(reading, tensors if subjects is None else subjects)
    if tracer.is_on and check.is_bad():
        check.origin = tracer.origin_of(tensors)
    return check
