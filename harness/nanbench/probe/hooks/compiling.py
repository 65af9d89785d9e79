"""Living with torch.compile, which would otherwise compile the probe's hooks along with the code that calls them.

This is the one file of the probe that it may look into.
"""

from __future__ import annotations

import functools
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from nanbench.probe.hooks import torch_private

_RUN_IN_TRAINING = ("probe", "evidence", "analysis")


def keep_the_compiler_out() -> None:
    """Have the probe's code run as it is, if torch's compiler has been loaded."""
    if "torch._dynamo" in sys.modules:
        _skip_our_files()


@functools.cache
def _skip_our_files() -> None:
    this = Path(__file__)
    files = (file for room in _RUN_IN_TRAINING for file in (this.parents[2] / room).rglob("*.py"))
    torch_private.never_compile([str(file) for file in files if file != this])


def listen_to_clipping(undo: ExitStack, hooks: Any) -> None:
    """Tell the hooks' listener of each clip_grad_norm_() that is not being compiled, whose graph that would break."""
    original = torch.nn.utils.clip_grad_norm_

    @functools.wraps(original)
    def clip(*args: Any, **kwargs: Any) -> torch.Tensor:
        norm: torch.Tensor = original(*args, **kwargs)
        if not torch.compiler.is_compiling():
            hooks.listener.after_clip()
        return norm

    clip.__module__ = "torch.nn.utils"  # so that it is pickled by name, as the original would be
    torch.nn.utils.clip_grad_norm_ = clip
    undo.callback(setattr, torch.nn.utils, "clip_grad_norm_", original)
