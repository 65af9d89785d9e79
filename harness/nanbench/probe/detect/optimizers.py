"""What the probe keeps for each optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from operator import attrgetter
from typing import Any
from weakref import ref

import torch

from nanbench.probe.detect import norms
from nanbench.probe.detect.checks import Check
from nanbench.probe.introspect.parameters import HandWrittenOptimizer, parameters_of
from nanbench.probe.introspect.torch_private import version_of
from nanbench.probe.trace.tracer import Tracer

HUGE = 1e14
"""A norm from which squares, and sums of many of them, come near to what float32 holds."""
_gradient_of = attrgetter("grad")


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
        self.read_in = 0
        """The finished updates when they were last given to the detectors."""
        self.is_clipped = False
        """Whether clip_grad_norm_() has run since `gradients_have_changed` was last asked."""
        self.has_moderate_gradients = False
        """Whether the gradients of its latest step, as they went into it, are known to be below `HUGE`."""
        self.weight_norm: float | None = None
        """After its latest step, if that is at hand and finite."""
        self.steps_to_state_reading = 0
        self.thread: int | None = None
        """The thread that last stepped it."""
        self.weights, self.moments = norms.RepeatedReader(), norms.RepeatedReader()
        self._are_small: bool | None = None
        self._signature: tuple[object, object, int, int] | None = None

    def read_gradients(self, tracer: Tracer) -> Check:
        parameters = parameters_of(self.optimizer())
        gradients = [gradient for gradient in map(_gradient_of, parameters) if gradient is not None]
        if self._are_small is None and gradients:
            self._are_small = norms.small(parameters) and not isinstance(self.optimizer(), HandWrittenOptimizer)
        if len(gradients) < len(parameters):
            parameters = [p for p in parameters if p.grad is not None]
        return traced_check(tracer, norms.read(gradients, bool(self._are_small)), gradients, parameters)

    def gradients_have_changed(self, but_for_clipping: bool = False) -> bool:
        """Whether its first or last gradient has been replaced or written to since this was last asked.

        torch's clipping is one write, and only shrinks moderate gradients, so a step need not read them again.
        """
        parameters, before, is_clipped = parameters_of(self.optimizer()), self._signature, self.is_clipped
        self._signature, self.is_clipped = None, False
        for parameter in parameters:
            if (first := parameter.grad) is not None:
                break
        else:
            return before is not None
        for parameter in reversed(parameters):
            if (last := parameter.grad) is not None:
                break
        # A tensor has one weak reference for as long as that is kept, and a new tensor gets another.
        now = self._signature = ref(first), ref(last), version_of(first), version_of(last)
        if before is None or now[0] is not before[0] or now[1] is not before[1]:
            return True
        return max(now[2] - before[2], now[3] - before[3]) > (but_for_clipping and is_clipped)

    def forget_gradients(self) -> None:
        self._signature = None


def traced_check(
    tracer: Tracer, reading: norms.Reading, tensors: Sequence[torch.Tensor], subjects: Sequence[Any] | None = None
) -> Check:
    """Returns a check of `tensors`. While tracing, a bad one gets its origin now, before their values change."""
    check = Check(reading, tensors if subjects is None else subjects)
    if tracer.is_on and check.is_bad():
        check.origin = tracer.origin_of(tensors)
    return check
