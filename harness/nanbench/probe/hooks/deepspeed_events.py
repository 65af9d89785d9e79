"""Hearing the steps of DeepSpeed's engine, which keeps the gradients to itself and skips a step without a sign.

One of its steps may be several of the optimizer's, one for each group of parameters. Never imports DeepSpeed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from nanbench.probe.hooks.patching import intercept

ENGINE_MODULE = "deepspeed.runtime.engine"


def listen(undo: ExitStack, hooks: Any) -> None:
    """Tell the hooks' listener of each step of every engine. DeepSpeed must have been imported."""

    def step(original: Callable[..., Any], engine: Any, *args: Any, **kwargs: Any) -> Any:
        skipped_before = engine.skipped_steps
        hooks.listener.before_engine_step()
        try:
            return original(engine, *args, **kwargs)
        finally:
            skipped = engine.basic_optimizer if engine.skipped_steps > skipped_before else None
            hooks.listener.after_engine_step(skipped, bool(engine.fp16_enabled() and engine.dynamic_loss_scale()))

    intercept(undo, engine_class(), "_take_model_step", step)


def engine_class() -> Any:
    """Returns the class of DeepSpeed's engines, or None if that has not been imported."""
    return getattr(sys.modules.get(ENGINE_MODULE), "DeepSpeedEngine", None)
