"""Making torch run one operator at a time, and as if this process were the only rank."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch

from nanbench.probe.hooks.patching import intercept

_COLLECTIVES = (
    "allreduce",
    "allgather",
    "alltoall",
    "barrier",
    "broadcast",
    "gather",
    "reduce",
    "scatter",
    "send",
    "recv",
)


class _Finished:
    """Stands in for a collective's work, which leaves each tensor with this rank's own values."""

    def wait(self, *_: object, **__: object) -> bool:
        return True


def run_alone(undo: ExitStack) -> None:
    """Switch off compilation and collectives. The other ranks will not join one, and NCCL goes round the fence."""
    with suppress(AttributeError, RuntimeError):  # before torch 2.6, the tracer does this
        torch.compiler.set_stance("force_eager")
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        group = torch.distributed.ProcessGroup
        for name in [
            name for name in vars(group) if name.lstrip("_").removeprefix("monitored_").startswith(_COLLECTIVES)
        ]:
            setattr(group, name, lambda *_, **__: _Finished())
        intercept(undo, torch.nn.parallel.DistributedDataParallel, "forward", _forward_without_sync)


def _forward_without_sync(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    model.require_backward_grad_sync = model.require_forward_param_sync = False
    return original(model, *args, **kwargs)
