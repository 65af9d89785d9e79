"""The folk remedies, for libraries that have no option for them."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from nanbench.probe.introspect.parameters import parameters_of
from nanbench.probe.introspect.patching import intercept
from nanbench.probe.trial.helpers import drop_nonfinite_gradients


def apply_remedies(
    undo: ExitStack, optimizers: Iterable[torch.optim.Optimizer], grad_clip: float | None, skip_bad_updates: bool
) -> None:
    """Clip each optimizer's gradients, or drop them if they are not finite, before each of its steps."""

    def step(optimizer: torch.optim.Optimizer, take_step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if grad_clip is not None:
            torch.nn.utils.clip_grad_norm_(parameters_of(optimizer), grad_clip)
        if skip_bad_updates:
            drop_nonfinite_gradients(parameters_of(optimizer))
        return take_step(*args, **kwargs)

    # A step hook would run after the detectors', which would take the dropped gradients for applied ones.
    for optimizer in optimizers if grad_clip is not None or skip_bad_updates else ():
        intercept(undo, optimizer, "step", partial(step, optimizer))
