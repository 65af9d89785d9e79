"""What a front implements in order to act before a step."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from nanbench.probe.steps.optimizers import WatchedOptimizer as WatchedOptimizer


class StepGuard:
    """A front's way to act before bad gradients are used. With one, they are judged before each step, not after it."""

    def after_backward(self, losses: list[torch.Tensor], bad: list[torch.Tensor] | None) -> None:
        """Called after each backward(). If it made non-finite gradients, `bad` has the parameters that kept one."""

    def on_bad_gradients_at_step(self, bad: list[torch.Tensor]) -> None:
        """Called when a step finds non-finite gradients that no backward() was seen to make."""

    def before_step(self, watched: WatchedOptimizer) -> None:
        """Called when a step has been assessed, and is about to change the weights."""

    def after_step(self) -> None:
        """Called when that step has been judged."""

    def on_skip(self) -> None:
        """Called when non-finite gradients have been dropped without a step."""

    def on_error(self, error: BaseException) -> None:
        """Called with an exception that ends the run or a thread, before it is judged."""
