"""Noticing when a script's own check finds a non-finite loss, and so may keep it from backward().

`if not torch.isfinite(loss): continue` leaves no bad gradient for a detector to see, and would pass for a cure.
"""

from __future__ import annotations

import ast
import functools
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from types import FrameType
from typing import Any
from weakref import ref

from nanbench.evidence.observation import FEWEST_SKIPS, Harm
from nanbench.evidence.operations import called_name
from nanbench.probe.core import Probe
from nanbench.probe.hooks.patching import intercept
from nanbench.probe.introspect.values import is_plain_float_tensor, is_tensor, leaf_is_finite
from nanbench.probe.introspect.variables import evaluate, release_locals
from nanbench.probe.source.index import file_of, source_of, statement_at
from nanbench.probe.source.statements import references

_CHECKS = frozenset({"isnan", "isinf", "isfinite"})
_SELF_COMPARISON = re.compile(r"(?<![\w.])([\w.]+(?:\(\))?) ?[!=]= ?\1(?![\w.(\[])")


def listen(undo: ExitStack, torch: Any, on_check: Callable[[FrameType, Any], None]) -> None:
    """Call back whenever a function that tests for finiteness takes a truth value or a number from a tensor."""

    def read(original: Callable[[Any], Any], tensor: Any) -> Any:
        result, caller = original(tensor), sys._getframe(1).f_back
        if caller and (not _CHECKS.isdisjoint(caller.f_code.co_names) or _compares_with_itself(file_of(caller))):
            on_check(caller, tensor)
        return result

    # Not torch.isfinite itself, which TorchScript must find unchanged.
    for name in ("__bool__", "__float__", "item"):
        intercept(undo, torch.Tensor, name, read)


@functools.cache
def _compares_with_itself(filename: str) -> bool:
    """Whether the file has the other test for NaN, `x != x`."""
    return any(_SELF_COMPARISON.search(line) for line in source_of(filename).lines if "==" in line or "!=" in line)


class LossGuards:
    """Counts each non-finite loss that the user's code checks as a skipped update, as a dropped gradient would be."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._ledger = probe, probe.ledger
        self._last: Callable[[], object] = lambda: None
        self._start: Harm | None = None
        """The first of the latest skips, with no update among them."""
        self._in_a_row = 0

    def on_check(self, frame: FrameType, tensor: Any) -> bool:
        """Returns whether an update has been counted."""
        if self._ledger.is_harmed or not self._probe.frames.is_users(file_of(frame)):
            return False
        loss = next(filter(_is_a_bad_loss, _checked(frame, tensor)), None)
        if loss is None or loss is self._last():
            return False
        self._probe.catch_up()  # the last hand-written update is not counted until it is asked for
        self._last, is_another = ref(loss), self._is_skipping
        if is_another:  # only now is it known that the one before was never stepped with
            self._ledger.progress.finish_update(0)
        else:
            self._start, self._in_a_row = self._ledger.harm_now("skipped", None), 0
        self._in_a_row += 1
        self._ledger.fire("loss")
        self._ledger.count_skip(0)
        self._ledger.stamp()
        return is_another

    def at_end(self, is_stopped: bool) -> None:
        """Declare harm if the script gave up at its first bad loss, or has had no good one for long."""
        if self._start and self._is_skipping and not self._ledger.is_harmed:
            if self._in_a_row >= FEWEST_SKIPS:
                self._ledger.declare(self._start)
            elif self._ledger.observation.skipped_updates == 1 and not is_stopped:
                self._ledger.declare(replace(self._start, kind="stopped"))

    @property
    def _is_skipping(self) -> bool:
        return self._start is not None and self._start.own_update > self._ledger.observation.own_updates


def _checked(frame: FrameType, tensor: Any) -> list[Any]:
    """Returns the tensor that is being read, and those that the running statement tests for finiteness."""
    statement = statement_at(frame)
    # Of `if test: continue` on one line, the statement is the `continue`, and the test is its guard.
    parts = (*statement.expressions, *statement.conditions) if statement else ()
    tests = (node for part in parts for node in ast.walk(part) if _is_a_test(node))
    checked = [node for test in tests for node in references(test)]
    values = [tensor, *(evaluate(node, frame) for node in checked)]
    release_locals(frame)
    return values


def _is_a_test(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return ast.dump(node.left) == ast.dump(node.comparators[0])
    return isinstance(node, ast.Call) and called_name(node) in _CHECKS


def _is_a_bad_loss(value: Any) -> bool:
    is_a_loss = is_tensor(value) and value.grad_fn is not None and value.numel() == 1
    return is_a_loss and is_plain_float_tensor(value) and not leaf_is_finite(value)
