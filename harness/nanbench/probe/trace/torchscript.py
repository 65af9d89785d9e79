"""Making TorchScript run one operator at a time while it is traced."""

from __future__ import annotations

from contextlib import ExitStack

import torch

from nanbench.probe.hooks import torch_private
from nanbench.probe.introspect.heap import existing


def unoptimise(undo: ExitStack, has_run_optimised: bool) -> None:
    """Switch off TorchScript's optimiser until `undo` closes.

    A fused kernel hides its operators, and a differentiated graph hides which line a gradient is of.
    """
    if not hasattr(torch.jit, "optimized_execution"):
        return
    undo.enter_context(torch.jit.optimized_execution(False))
    for compiled in existing(torch.jit.ScriptModule, torch_private.ScriptFunction) if has_run_optimised else ():
        torch_private.forget_optimised_plans(compiled)
