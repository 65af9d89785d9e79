"""The gradients that are not in an optimizer's parameters after backward(): those that a hook or a wrapper took."""

from __future__ import annotations

import torch

from nanbench.evidence.observation import FEWEST_SKIPS
from nanbench.probe.introspect.parameters import leaves_of
from nanbench.probe.steps import norms
from nanbench.probe.steps.checks import Check
from nanbench.probe.steps.optimizers import traced_check
from nanbench.probe.trace.tracer import Tracer

_MOST_ELEMENTS_HELD = 2**22


class RewrittenGradients:
    """Reads the gradients that hooks rewrite. A model may have a hook on every parameter, so a GPU's go in batches."""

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


class UnreadGradients:
    """Counts the backward passes whose gradients a wrapper has taken away, since the last step.

    A wrapper that nanbench does not know may skip its steps for non-finite gradients, and this is the only sign.
    """

    def __init__(self) -> None:
        self._count = self._longest = 0

    @property
    def have_lasted(self) -> bool:
        return self._count >= max(FEWEST_SKIPS, 2 * self._longest)

    def count_a_backward(self, losses: list[torch.Tensor]) -> None:
        self._count += 1
        if not self._count % FEWEST_SKIPS and any(leaf.grad is not None for leaf in leaves_of(losses)):
            self._count = 0  # they are of weights that are updated by hand, or of inputs

    def count_a_step(self) -> None:
        self._count, self._longest = 0, max(self._longest, self._count)
