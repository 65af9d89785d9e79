"""The three folk remedies, applied through torch's optimizer hooks so that the training code needs no change."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from nanbench.probe.hooks import torch_private
from nanbench.probe.hooks.patching import with_closure_wrapped
from nanbench.probe.introspect.frames import stack_of
from nanbench.probe.introspect.parameters import parameters_of


def drop_nonfinite_gradients(parameters: Iterable[torch.Tensor]) -> bool:
    """Clear all gradients if any is not finite, so that the next step does nothing. Returns whether it did."""
    with_gradients = [(p, p.grad) for p in parameters if p.grad is not None]
    if not with_gradients or torch.stack([g.isfinite().all() for _, g in with_gradients]).all():
        return False
    for parameter, _ in with_gradients:
        parameter.grad = None
    return True


def apply_remedies(
    undo: ExitStack,
    grad_clip: float | None,
    skip_bad_updates: bool,
    lr_factor: float = 1.0,
    only: Collection[torch.optim.Optimizer] | None = None,
) -> None:
    """Clip gradients, drop those that are not finite, or scale learning rates, at every step until `undo` closes."""
    if grad_clip is not None or skip_bad_updates or lr_factor != 1:
        hooks = _Hooks(grad_clip, skip_bad_updates, lr_factor, only)
        before = undo.enter_context(register_optimizer_step_pre_hook(hooks.before_step))
        undo.enter_context(register_optimizer_step_post_hook(hooks.after_step))
        # After the detectors' hook, they would take the dropped gradients for applied ones.
        torch_private.run_first(before)


class _Step(threading.local):
    frame: FrameType | None = None
    """The frame of the outermost step() in progress. Hooks fire again when it calls another optimizer's."""
    rates: Sequence[tuple[dict[str, Any], Any]] = ()


class _Hooks:
    def __init__(self, clip: float | None, skip: bool, lr_factor: float, only: Collection[object] | None) -> None:
        self._clip, self._skip, self._lr_factor, self._only = clip, skip, lr_factor, only
        self._step = _Step()

    def before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        frame, step = sys._getframe(1), self._step
        if (self._only is not None and optimizer not in self._only) or (step.frame and step.frame in stack_of(frame)):
            return None
        self._restore_rates()  # the last step may have raised
        step.frame = frame
        if self._lr_factor != 1:
            # Only for the step itself, because schedules read the rate and scripts overwrite it.
            step.rates = [(group, group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]
            for group, rate in step.rates:
                group["lr"] = rate * self._lr_factor
        if (changed := with_closure_wrapped(args, kwargs, self._treating)) is None:
            self._treat_gradients(optimizer)
        return changed

    def after_step(self, *_: Any) -> None:
        if sys._getframe(1) is self._step.frame:
            self._restore_rates()

    def _restore_rates(self) -> None:
        for group, rate in self._step.rates:
            group["lr"] = rate
        self._step.frame, self._step.rates = None, ()

    def _treating(self, optimizer: Any, closure: Callable[..., Any]) -> Callable[..., Any]:
        """Returns the closure, made to treat the gradients that it computes."""

        def run(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            self._treat_gradients(optimizer)
            return loss

        return run

    def _treat_gradients(self, optimizer: Any) -> None:
        if self._clip is not None:
            scale = getattr(optimizer, "grad_scale", None)  # GradScaler leaves a fused optimizer to unscale
            limit = self._clip * (1.0 if scale is None else float(scale))
            torch.nn.utils.clip_grad_norm_(parameters_of(optimizer), limit)
        if self._skip:
            drop_nonfinite_gradients(parameters_of(optimizer))
