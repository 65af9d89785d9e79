"""Making TorchScript run one operator at a time while it is traced."""

from __future__ import annotations

import contextlib
from contextlib import ExitStack

import torch

from nanbench.probe.introspect.reachable import existing


def unoptimise(undo: ExitStack) -> None:
    """A fused kernel hides its operators, and a differentiated graph hides which line a gradient is of."""
    if not hasattr(torch.jit, "optimized_execution"):
        return
    undo.enter_context(torch.jit.optimized_execution(False))
    for compiled in existing(torch.jit.ScriptModule, torch._C.ScriptFunction):
        # Whatever has run before keeps its optimised plan until that is dropped.
        with contextlib.suppress(AttributeError, RuntimeError):
            if isinstance(compiled, torch._C.ScriptFunction):
                compiled._debug_flush_compilation_cache()  # type: ignore[attr-defined]
            else:
                for name in compiled._c._method_names():
                    compiled._c._get_method(name)._debug_flush_compilation_cache()
