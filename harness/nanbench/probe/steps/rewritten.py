"""The gradients that hooks replace during a backward pass, which the parameters no longer show."""

from __future__ import annotations

import torch

from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.optimizers import traced_check
from nanbench.probe.trace.tracer import Tracer

_MOST_ELEMENTS_HELD = 2**22


class RewrittenGradients:
    """Reads them in batches on a GPU, since a model may have a hook on every parameter. A batch holds little memory."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._elements = tracer, 0
        self._held: list[torch.Tensor] = []
        self._checks: list[Check] = []

    def add(self, gradient: torch.Tensor) -> None:
        self._held.append(gradient.detach() if gradient.requires_grad else gradient)
        self._elements += gradient.numel()
        if self._elements >= _MOST_ELEMENTS_HELD or not norms.is_asynchronous(gradient):
            self._read()

    def take(self) -> list[Check]:
        """Returns checks of all that has been added since the last call."""
        if self._held:
            self._read()
        checks, self._checks = self._checks, []
        return checks

    def _read(self) -> None:
        held, self._held, self._elements = self._held, [], 0
        self._checks.append(traced_check(self._tracer, norms.read(held), held, subjects=()))
