"""Process-wide hooks on backward() and on optimizer steps, whichever framework makes the calls."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any, Protocol

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from nanbench.probe.introspect import torch_private
from nanbench.probe.introspect.frames import stack_of
from nanbench.probe.introspect.patching import intercept


class TorchListener(Protocol):
    def adopt(self, optimizer: Optimizer) -> object: ...
    def before_backward(self, losses: list[torch.Tensor]) -> None: ...
    def after_backward(self) -> None: ...
    def on_gradient_hook(self, given: torch.Tensor, rewritten: torch.Tensor) -> None: ...
    def before_step(self, optimizer: Optimizer) -> None: ...
    def after_step(self, optimizer: Optimizer) -> None: ...
    def on_scaler_skip(self, optimizer: Optimizer) -> None: ...


def distributed_rank() -> int | None:
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_distributed else None


class _ThreadState(threading.local):
    step_frame: FrameType | None = None
    """That of the outermost step() in progress."""
    steps = 0


class TorchHooks:
    """Tells `listener` of each backward() and each step exactly once, however the calls are nested."""

    def __init__(self, listener: TorchListener) -> None:
        self.listener = listener
        self._thread = _ThreadState()

    def install(self, undo: ExitStack) -> None:
        intercept(undo, Optimizer, "__init__", self._create)
        intercept(undo, Optimizer, "__setstate__", self._create)
        intercept(undo, torch.autograd, "backward", self._backward)
        intercept(undo, torch.Tensor, "register_hook", self._register_hook)
        intercept(undo, torch.amp.GradScaler, "step", self._scaler_step)
        undo.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        undo.callback(register_optimizer_step_post_hook(self._after_step).remove)

    def _create(self, original: Callable[..., None], optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self.listener.adopt(optimizer)

    def _backward(self, original: Callable[..., None], tensors: Any, *args: Any, **kwargs: Any) -> None:
        if torch_private.current_autograd_node() is not None:  # activation checkpointing re-enters
            return original(tensors, *args, **kwargs)
        roots = tensors if isinstance(tensors, (list, tuple)) else [tensors]
        self.listener.before_backward([root for root in roots if isinstance(root, torch.Tensor)])
        original(tensors, *args, **kwargs)
        return self.listener.after_backward()

    def _register_hook(self, original: Callable[..., Any], tensor: torch.Tensor, hook: Any) -> Any:
        @torch.utils.hooks.unserializable_hook  # type: ignore[untyped-decorator]
        def observed(gradient: torch.Tensor | None) -> Any:
            rewritten = hook(gradient)
            if gradient is not None and rewritten is not None and rewritten is not gradient:
                self.listener.on_gradient_hook(gradient, rewritten)
            return rewritten

        return original(tensor, observed if tensor.is_leaf else hook)

    def _scaler_step(
        self, original: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        steps = self._thread.steps
        result = original(scaler, optimizer, *args, **kwargs)
        if self._thread.steps == steps:
            self.listener.on_scaler_skip(optimizer)
        return result

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        frame = sys._getframe(1)
        # Hooks fire again when one optimizer's step calls another's.
        if self._thread.step_frame is not None and any(outer is self._thread.step_frame for outer in stack_of(frame)):
            return
        found_inf = getattr(optimizer, torch_private.SCALER_FLAG, None)
        if found_inf is not None and bool(found_inf):  # a fused step, which GradScaler turns into a no-op
            return
        self.listener.before_step(optimizer)
        self._thread.step_frame = frame

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        if sys._getframe(1) is self._thread.step_frame:
            self._thread.step_frame = None
            self._thread.steps += 1
            self.listener.after_step(optimizer)
