"""Hearing the moments at which a script's guards decide."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any, Protocol

import torch

from nanbench.probe.hooks import operator_events, torch_private
from nanbench.probe.hooks.patching import hear, intercept

# On the CPU these raise at once for a non-finite value.
_REFUSING_OPERATORS = ("multinomial", "binary_cross_entropy", "linalg_cholesky_ex", "normal.Tensor_Tensor")


class GuardListener(Protocol):
    def on_truth_value(self, tensor: torch.Tensor, caller: FrameType) -> None: ...
    def on_number(self, tensor: torch.Tensor, caller: FrameType) -> None: ...
    def on_conversion(self, tensor: torch.Tensor, caller: FrameType) -> None: ...
    def before_an_operator_that_refuses(self, tensor: torch.Tensor) -> None: ...
    def before_a_refusal(self) -> None: ...


class GuardHooks:
    """Tells `listener`, if there is one. The hooks that have a cost are installed when they are first asked for."""

    def __init__(self, undo: ExitStack) -> None:
        self.listener: GuardListener | None = None
        self.conversions = self.due_at = 0
        """The conversions that the listener has counted or been spared, and the count from which it hears them all."""
        self.callers: dict[int, bool | None] = {}
        """Whether each function that the listener knows has a check, by its code's id. None is for plumbing."""
        self._undo, self._conversion_patches = undo, undo.enter_context(ExitStack())
        self._hears_conversions = self._hears_operators = False
        intercept(undo, torch.distributions.Distribution, "__repr__", self._describe_distribution)

    def hear_conversions(self, is_wanted: bool) -> None:
        """Hear of each tensor that is about to become a Python value, as one must for an `if` to test it, or stop."""
        if not is_wanted:
            self._conversion_patches.close()
        elif not self._hears_conversions:
            hear(self._conversion_patches, torch.Tensor, "__bool__", self._sparing("on_truth_value"))
            for name in ("item", "__float__"):
                hear(self._conversion_patches, torch.Tensor, name, self._sparing("on_number"))
            for name in ("numpy", "tolist", "__int__"):
                hear(self._conversion_patches, torch.Tensor, name, self._sparing("on_conversion"))
        self._hears_conversions = is_wanted

    def hear_refusing_operators(self) -> None:
        """Hear of the operators that raise an error for a bad value, which the script may catch."""
        if not self._hears_operators:
            self._hears_operators = True
            for name in _REFUSING_OPERATORS:
                operator_events.listen(self._undo, name, self._before_an_operator)

    def _sparing(self, event: str) -> Callable[[torch.Tensor, FrameType], None]:
        """Returns what tells the listener of a conversion. Most are only counted, as those of a rollout are."""
        callers, may_be_a_loss = self.callers, event == "on_number"

        def tell(tensor: torch.Tensor, caller: FrameType) -> None:
            has_a_check = callers.get(id(caller.f_code), True)
            if has_a_check is False and self.conversions < self.due_at and not (may_be_a_loss and tensor.requires_grad):
                self.conversions += 1
            elif has_a_check is not None and self.listener:
                getattr(self.listener, event)(tensor, caller)

        return tell

    def _before_an_operator(self, first: torch.Tensor) -> None:
        if self.listener:
            self.listener.before_an_operator_that_refuses(first)

    def _describe_distribution(self, original: Callable[[Any], str], distribution: object) -> str:
        callers = sys._getframe(2), sys._getframe(2).f_back  # one distribution may describe another inside it
        if self.listener and any(each and each.f_code.co_name in torch_private.DISTRIBUTION_CHECKS for each in callers):
            self.listener.before_a_refusal()
        return original(distribution)
