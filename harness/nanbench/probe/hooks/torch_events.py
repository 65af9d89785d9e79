"""Process-wide hooks on backward() and on optimizer steps, whichever framework makes the calls."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from traceback import walk_stack
from types import FrameType
from typing import Any, Protocol, cast
from weakref import WeakSet

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from nanbench.probe.hooks import deepspeed_events, torch_private
from nanbench.probe.hooks.compiling import keep_the_compiler_out, listen_to_clipping
from nanbench.probe.hooks.devices import is_capturing
from nanbench.probe.hooks.patching import intercept, with_closure_wrapped

_CAPTURED = "A backward() or an optimizer step was captured in a CUDA graph, whose replays cannot be watched."
_OLDER_GRAPH = "A CUDA graph from before the watching began was replayed. Any training in it cannot be watched."


class TorchListener(Protocol):
    def adopt(self, optimizer: Optimizer) -> None: ...
    def before_backward(self, losses: list[torch.Tensor]) -> None: ...
    def after_backward(self, losses: list[torch.Tensor]) -> None: ...
    def after_clip(self) -> None: ...
    def on_gradient_hook(self, given: torch.Tensor) -> None: ...
    def before_step(self, optimizer: Optimizer) -> None: ...
    def after_step(self, optimizer: Optimizer) -> None: ...
    def on_scaler_skip(self, optimizer: Optimizer) -> None: ...
    def before_engine_step(self) -> None: ...
    def after_engine_step(self, skipped: Optimizer | None, has_a_scaler: bool) -> None: ...


def distributed_rank() -> int | None:
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_distributed else None


def _compile(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    compiled = original(*args, **kwargs)
    keep_the_compiler_out()
    return compiled


class _ThreadState(threading.local):
    step_frame: FrameType | None = None
    """The frame of the outermost step() in progress."""
    steps = 0


class _NoListener:
    def __getattr__(self, event: str) -> Callable[..., None]:
        return lambda *_: None


class TorchHooks:
    """Tells `listener` of each backward() and each step exactly once, however the calls are nested.

    Those in a CUDA graph cannot be watched, and `on_unwatched` is given a sentence that says so.
    """

    def __init__(self, listener: TorchListener, on_unwatched: Callable[[str], None]) -> None:
        self.listener, self._on_unwatched = listener, on_unwatched
        self._graphs_seen: WeakSet[object] = WeakSet()
        self._thread = _ThreadState()
        self._undo, self._hears_deepspeed = ExitStack(), False

    def mute(self) -> None:
        self.listener = cast(TorchListener, _NoListener())

    def hand_over(self, listener: TorchListener) -> None:
        """Tell another listener from now on, and of every step, as if none were in progress."""
        self.listener, self._thread = listener, _ThreadState()

    def install(self, undo: ExitStack) -> None:
        undo.enter_context(self._undo)
        keep_the_compiler_out()
        intercept(undo, torch, "compile", _compile)
        intercept(undo, Optimizer, "__init__", self._create)
        intercept(undo, Optimizer, "__setstate__", self._create)
        intercept(undo, Optimizer, "add_param_group", self._create)
        intercept(undo, torch.autograd, "backward", self._backward)
        listen_to_clipping(undo, self)
        intercept(undo, torch.Tensor, "register_hook", self._register_hook)
        intercept(undo, torch.Tensor, "register_post_accumulate_grad_hook", self._register_later_hook)
        intercept(undo, torch.amp.GradScaler, "step", self._scaler_step)
        intercept(undo, torch.cuda.CUDAGraph, "capture_begin", self._begin_capture)
        intercept(undo, torch.cuda.CUDAGraph, "replay", self._replay_graph)
        undo.callback(register_optimizer_step_pre_hook(self._before_step).remove)
        undo.callback(register_optimizer_step_post_hook(self._after_step).remove)

    def _begin_capture(self, original: Callable[..., Any], graph: object, *args: Any, **kwargs: Any) -> Any:
        self._graphs_seen.add(graph)
        return original(graph, *args, **kwargs)

    def _replay_graph(self, original: Callable[..., Any], graph: object, *args: Any, **kwargs: Any) -> Any:
        if graph not in self._graphs_seen:
            self._on_unwatched(_OLDER_GRAPH)
        return original(graph, *args, **kwargs)

    def _create(self, original: Callable[..., None], optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        keep_the_compiler_out()  # making an optimizer loads it
        self.listener.adopt(optimizer)

    def _backward(self, original: Callable[..., None], tensors: Any, *args: Any, **kwargs: Any) -> None:
        if torch_private.current_autograd_node() is not None:  # checkpointing re-enters
            return original(tensors, *args, **kwargs)
        if is_capturing():
            self._on_unwatched(_CAPTURED)
            return original(tensors, *args, **kwargs)
        if deepspeed_events.ENGINE_MODULE in sys.modules and not self._hears_deepspeed:
            self._hears_deepspeed = True
            deepspeed_events.listen(self._undo, self)
        if isinstance(tensors, torch.Tensor):
            losses = [tensors]
        else:
            roots = tensors if isinstance(tensors, (list, tuple)) else ()
            losses = [root for root in roots if isinstance(root, torch.Tensor)]
        self.listener.before_backward(losses)
        original(tensors, *args, **kwargs)
        return self.listener.after_backward(losses)

    def _register_hook(self, original: Callable[..., Any], tensor: torch.Tensor, hook: Any) -> Any:
        return original(tensor, self._observing(hook, lambda gradient: gradient) if tensor.is_leaf else hook)

    def _register_later_hook(self, original: Callable[..., Any], tensor: torch.Tensor, hook: Any) -> Any:
        is_plumbing = str(getattr(hook, "__module__", "")).startswith(("torch.", "deepspeed."))
        return original(tensor, hook if is_plumbing else self._observing(hook, lambda parameter: parameter.grad))

    def _observing(self, hook: Callable[[Any], Any], gradient_in: Callable[[Any], Any]) -> Any:
        """Returns a hook on a parameter, made to show the listener each gradient that it replaces or writes to."""
        may_write = True

        @torch.utils.hooks.unserializable_hook  # type: ignore[untyped-decorator]
        def observed(given: Any) -> Any:
            nonlocal may_write
            if (gradient := gradient_in(given)) is None or is_capturing():
                return hook(given)
            version, is_shown = torch_private.version_of(gradient), may_write
            if is_shown:  # a GPU's gradients are read later, in batches
                self.listener.on_gradient_hook(gradient if gradient.is_cpu else gradient.detach().clone())
            result = hook(given)
            may_write = torch_private.version_of(gradient) != version
            now = gradient_in(given) if result is None else result
            if now is not None and now is not gradient and not is_shown:
                self.listener.on_gradient_hook(gradient)
            return result

        return observed

    def _scaler_step(
        self, original: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        steps = self._thread.steps
        result = original(scaler, optimizer, *args, **kwargs)
        if self._thread.steps == steps and not is_capturing():
            self.listener.on_scaler_skip(optimizer)
        return result

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_capturing():
            self._on_unwatched(_CAPTURED)
            return None
        frame = sys._getframe(1)
        # Hooks fire again when one optimizer's step calls another's.
        if self._thread.step_frame is not None and any(
            outer is self._thread.step_frame for outer, _ in walk_stack(frame)
        ):
            return None
        found_inf = getattr(optimizer, torch_private.SCALER_FLAG, None)
        if found_inf is not None and bool(found_inf):  # a fused step, which GradScaler turns into a no-op
            return None
        if (changed := with_closure_wrapped(args, kwargs, self._announcing)) is None:
            self.listener.before_step(optimizer)
        self._thread.step_frame = frame
        return changed

    def _announcing(self, optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
        """Returns the closure, made to announce the step once it has run. Until then the step has no gradients."""
        is_first = True

        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_first
            loss = closure(*args, **kwargs)
            if is_first:  # later calls belong to a line search, which may recover from bad gradients
                is_first = False
                self.listener.before_step(optimizer)
            return loss

        return run

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        if sys._getframe(1) is self._thread.step_frame:
            self._thread.step_frame = None
            self._thread.steps += 1
            self.listener.after_step(optimizer)
