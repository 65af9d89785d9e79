"""Where each optimizer's updates are called from, and whether they have stopped coming."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from nanbench.probe.hooks.torch_private import next_sequence_number
from nanbench.probe.introspect.parameters import leaves_of
from nanbench.probe.steps.optimizers import WatchedOptimizer

FIRST_PATIENCE = 16
"""The conversions of tensors without a step after which an optimizer's updates are first taken to have stopped."""
_ALWAYS_NOTED, _NOTED_EVERY, _MOST_STACKS = 8, 64, 16
Stack = tuple[tuple[CodeType, int], ...]
"""Running functions with their lines, the outermost first."""


@dataclass
class _Updates:
    stacks: set[Stack] = field(default_factory=set)
    calls: int = 0
    first_node: int = field(default_factory=next_sequence_number)
    last_node: int = -1
    """The optimizer's `last_node` when that was last looked at."""
    patience: int = FIRST_PATIENCE
    due_at: int = FIRST_PATIENCE
    """The count of conversions by which the optimizer is expected to have stepped again."""


class UpdateSites:
    """Remembers the call stacks of each optimizer's backward() and step(). A stack is given innermost first."""

    def __init__(self) -> None:
        self._updates: WeakKeyDictionary[WatchedOptimizer, _Updates] = WeakKeyDictionary()
        self.functions: dict[int, CodeType] = {}
        """The functions that lead to an update, by their ids, since hashing code is slow."""

    @property
    def optimizers(self) -> list[WatchedOptimizer]:
        return list(self._updates)

    def add_optimizer(self, watched: WatchedOptimizer) -> None:
        if watched not in self._updates:
            self._updates[watched] = _Updates()

    def count_a_call(self, watched: WatchedOptimizer) -> bool:
        """Count a backward() or a step(). Returns whether to add its stack, which takes a while."""
        updates = self._updates[watched]
        updates.calls += 1
        is_due = updates.calls <= _ALWAYS_NOTED or updates.calls % _NOTED_EVERY <= 1
        return is_due and len(updates.stacks) < _MOST_STACKS

    def add_stack(self, watched: WatchedOptimizer, running: Sequence[FrameType]) -> bool:
        """Returns whether the stack is new."""
        stacks, stack = self._updates[watched].stacks, _stack(running)
        if is_new := stack not in stacks:
            stacks.add(stack)
            self.functions.update({id(frame.f_code): frame.f_code for frame in running})
        return is_new

    def lines_in(self, running: Sequence[FrameType]) -> dict[int, list[WatchedOptimizer]]:
        """Returns the lines of the innermost function that lead to updates, with the optimizers that they are of."""
        found, callers = list(self._calls_from(running[0].f_code)), _stack(running[1:])
        by_line: dict[int, list[WatchedOptimizer]] = {}
        # One function may serve several optimizers, each of which has callers of its own.
        for _, line, watched in [each for each in found if each[0] == callers] or found:
            by_line.setdefault(line, []).append(watched)
        return by_line

    def never_updated(self, losses: list[Any]) -> list[WatchedOptimizer]:
        """Returns the optimizers with no update yet that these losses reach, or all if there has been no update."""
        idle = [watched for watched in self.optimizers if watched.optimizer() and watched.last_node < 0]
        if not (idle and losses):
            return [] if self.functions else idle
        reached = set(map(id, leaves_of(losses)))
        return [watched for watched in idle if not reached.isdisjoint(map(id, watched.parameters()))]

    def likeliest(self, optimizers: list[WatchedOptimizer], losses: list[Any]) -> WatchedOptimizer:
        """Returns the optimizer that the losses reach, that is in use, and that has waited longest for a step."""
        if len(set(optimizers)) == 1:
            return optimizers[0]
        reached = set(map(id, leaves_of(losses)))
        newest = max(self._updates[watched].first_node for watched in optimizers)

        def order(watched: WatchedOptimizer) -> tuple[bool, bool, int]:
            return reached.isdisjoint(map(id, watched.parameters())), watched.last_node < newest, watched.last_node

        return min(optimizers, key=order)

    def is_superseded(self, watched: WatchedOptimizer) -> bool:
        """Whether another optimizer has been made since this one's last step."""
        others = (updates for each, updates in list(self._updates.items()) if each is not watched)
        return any(each.first_node >= watched.last_node >= 0 for each in others)

    def stalled(self, conversions: int) -> tuple[list[WatchedOptimizer], int]:
        """Returns the optimizers that have had no step for longer than ever, and the count at which to ask again."""
        stalled = []
        for watched, updates in list(self._updates.items()):
            if conversions >= updates.due_at:
                if updates.stacks and watched.last_node == updates.last_node:
                    stalled.append(watched)
                    updates.patience *= 4
                updates.last_node, updates.due_at = watched.last_node, conversions + updates.patience
        return stalled, min((each.due_at for each in list(self._updates.values())), default=2 * conversions)

    def _calls_from(self, function: CodeType) -> Iterator[tuple[Stack, int, WatchedOptimizer]]:
        """Yield the function's callers, its line and the optimizer, for each way in which it has led to an update."""
        for watched, updates in list(self._updates.items()):
            for stack in list(updates.stacks) if watched.optimizer() else ():
                for depth, (code, line) in enumerate(stack):
                    if code is function:
                        yield stack[:depth], line, watched


def _stack(running: Sequence[FrameType]) -> Stack:
    return tuple((frame.f_code, frame.f_lineno) for frame in reversed(running))
