"""Noticing when a script's own guard keeps a non-finite value from an update.

`if not torch.isfinite(loss): continue` leaves no bad gradient for a detector to see. So the calls that lead to each
optimizer's updates are remembered. When one of those functions meets a non-finite value in a check or an exception,
its next statements are followed, to see whether it passes the update over.
"""

from __future__ import annotations

import ast
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from nanbench.evidence.origin import Origin
from nanbench.probe.follow.follower import Consumer, this_threads_follower
from nanbench.probe.follow.schedule import Window
from nanbench.probe.hooks import torch_private
from nanbench.probe.hooks.guard_events import GuardHooks
from nanbench.probe.introspect import crashes
from nanbench.probe.introspect.frames import Owner, Site, stack_of
from nanbench.probe.introspect.parameters import leaves_of
from nanbench.probe.introspect.values import (
    has_finite_sum,
    has_memory,
    is_plain_float_tensor,
    is_tensor,
    leaf_is_finite,
    leaves,
    may_read,
)
from nanbench.probe.introspect.variables import peek, release_locals
from nanbench.probe.source import guards
from nanbench.probe.source.index import file_of, holds, source_of, statement_at
from nanbench.probe.source.statements import Statement
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.trace.tracer import Tracer

_ALWAYS_NOTED, _NOTED_EVERY, _MOST_STACKS = 8, 64, 16
_FIRST_PATIENCE = 16
"""The conversions of tensors without a step after which updates are first taken to have stopped coming."""
_EVENTS_IN_A_LOOK = 1_000_000
_FALSE_ALARMS = 16
"""A check that has met a non-finite value this often in a row, and held nothing back, is taken to be of a mask."""
_MOST_ITEMS, _MOST_FUNCTIONS = 256, 20_000
_UNFOLLOWED = "The guard at {} met a non-finite value, and could not be followed under a debugger or a coverage tool."
_SHOWN = (Owner.USER, Owner.LIBRARY)
Stack = tuple[tuple[CodeType, int], ...]
"""The running functions of the user's and of libraries with their lines, the outermost first."""


@dataclass
class Hold:
    """One update that a guard has held back."""

    guard: str
    """The guard's FILE:LINE."""
    callers: list[Site]
    origin: Origin | None
    is_of_a_loss: bool
    is_an_update: bool = True
    """False if the guard only ends the training or passes an error on, so that it never counts as a skip."""


@dataclass
class _Updates:
    """Where one optimizer's backward() and step() are called from, and when its last step was."""

    stacks: set[Stack] = field(default_factory=set)
    calls: int = 0
    first_node: int = field(default_factory=lambda: torch_private.next_sequence_number())
    last_node: int = -1
    """Its `WatchedOptimizer.last_node` when that was last looked at."""
    patience: int = _FIRST_PATIENCE
    due_at: int = _FIRST_PATIENCE
    """The count of conversions by which it is expected to have stepped again."""


@dataclass
class _Suspicion:
    """A guard that has met a non-finite value, and has yet to show what it does about it."""

    guard: ast.stmt
    updates: dict[int, list[WatchedOptimizer]]
    """The lines of the guard's function that lead to updates and have not been run since, with their optimizers."""
    hold: Hold
    has_begun: bool
    """Whether the function has come to the guard. A flag is set some statements before the guard that tests it."""


class Guards(Consumer):
    """Finds the updates that guards hold back, and gives each to `on_hold` with its optimizer.

    A check of a tensor is heard as it happens. Any other is seen only during a look, in which statements are followed.
    A look begins at a numpy warning, at an error that torch is about to raise, and when updates have stopped coming.
    A script whose source has no guard is not listened to at all.
    """

    followed: dict[FrameType, _Suspicion | None]

    def __init__(
        self,
        tracer: Tracer,
        hooks: GuardHooks,
        on_bad_value: Callable[[FrameType, BaseException | None], None],
        on_hold: Callable[[WatchedOptimizer, Hold], None],
        on_unfollowed: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._tracer, self._frames, self._hooks = tracer, tracer.frames, hooks
        self._on_bad_value, self._on_hold, self._on_unfollowed = on_bad_value, on_hold, on_unfollowed
        self._updates: WeakKeyDictionary[WatchedOptimizer, _Updates] = WeakKeyDictionary()
        self._on_the_way: dict[int, CodeType] = {}
        """The functions that lead to an update, by their ids, since hashing code is slow."""
        self._known: list[CodeType] = []
        """The functions in the hooks' `callers`, which are kept so that their ids stay theirs."""
        self._harmless: set[tuple[int, int, bool]] = set()
        """The function, instruction and outcome of each check that has been seen to pass finite values."""
        self._false_alarms: Counter[ast.stmt] = Counter()
        self._numpy_warnings: Counter[tuple[str, int]] = Counter()
        self._awaited: dict[WatchedOptimizer, int] = {}
        """The optimizers whose next steps will end the look, each with its `last_node`."""
        hooks.conversions, hooks.due_at = 0, _FIRST_PATIENCE
        hooks.callers.clear()
        self._has_checks: bool | None = None
        """Whether the user's code tests for non-finite values anywhere, once that has been read."""
        self._has_guards = False
        self.is_on = True

    # Learning where the updates are.

    def note_optimizer(self, watched: WatchedOptimizer) -> None:
        if self._has_checks is None:
            self._has_checks = any(guards.has_a_check(source_of(file).lines) for file in self._frames.users_modules())
            self._hooks.hear_conversions(self._has_checks)  # a guard may hold back the very first update
        self._updates.setdefault(watched, _Updates())

    def note_update(self, watched: WatchedOptimizer) -> None:
        """Remember the calls that have led to this backward() or step(), and listen if they have guards."""
        for frame, suspicion in list(self.followed.items()):
            if suspicion and frame.f_lineno == suspicion.guard.lineno:  # as in `if is_finite: update()`
                self.followed[frame] = None
        if (updates := self._updates.get(watched)) is None:
            self.note_optimizer(watched)
            updates = self._updates[watched]
        updates.calls += 1
        if (updates.calls > _ALWAYS_NOTED and updates.calls % _NOTED_EVERY > 1) or len(updates.stacks) >= _MOST_STACKS:
            return
        running = self._shown_frames(sys._getframe())
        if (stack := _stack(running)) not in updates.stacks:
            updates.stacks.add(stack)
            self._on_the_way.update({id(frame.f_code): frame.f_code for frame in running})
            self._listen_if_guarded(running)

    def is_superseded(self, watched: WatchedOptimizer) -> bool:
        """Whether another optimizer has been made since this one's last step."""
        others = (updates for each, updates in list(self._updates.items()) if each is not watched)
        return any(each.first_node >= watched.last_node >= 0 for each in others)

    def _listen_if_guarded(self, running: list[FrameType]) -> None:
        for frame in running:
            source, line = source_of(file_of(frame)), frame.f_lineno
            if self._frames.is_users(file_of(frame)):
                self._has_checks = self._has_checks or guards.has_a_check(source.lines)  # as a notebook's cell may
                if guards.may_catch_a_bad_value(source, line):
                    self._has_guards = True
                    self._hooks.hear_refusing_operators()
            elif not self._has_a_check(frame):
                continue
            if self._has_checks or self._has_a_check(frame):
                self._has_guards |= guards.may_hold_back(source, line)
        self._hooks.hear_conversions(self._has_guards)

    # What the hooks hear.

    def on_truth_value(self, tensor: Any, caller: FrameType) -> None:
        if self._count_a_conversion(caller) and _is_one_value(tensor):
            with self._tracer.paused():
                outcome = id(caller.f_code), caller.f_lasti, bool(tensor)
            if outcome not in self._harmless and not self._examine(caller):
                self._harmless.add(outcome)

    def on_number(self, tensor: Any, caller: FrameType) -> None:
        has_a_check = self._count_a_conversion(caller)
        # A loss may be checked by a function that is given only its number.
        if has_a_check is not None and (has_a_check or tensor.requires_grad) and _is_one_value(tensor):
            with self._tracer.paused():
                is_bad = tensor.is_floating_point() and not math.isfinite(tensor.item())
            if is_bad:
                self._look()
                if (statement := statement_at(caller)) and not guards.checked_by(statement):
                    self._suspect(caller, [tensor])
                else:
                    self._examine(caller, tensor)

    def on_conversion(self, tensor: Any, caller: FrameType) -> None:
        self._count_a_conversion(caller)

    def before_an_operator_that_refuses(self, tensor: Any) -> None:
        if tensor.is_cpu and is_plain_float_tensor(tensor) and may_read(tensor) and not has_finite_sum(tensor.detach()):
            self._look()

    def before_a_refusal(self) -> None:
        self._look()

    def on_numpy_warning(self, frame: FrameType) -> None:
        if self._has_guards or (self._has_checks and not self._on_the_way):
            self._numpy_warnings[place := (file_of(frame), frame.f_lineno)] += 1
            if (count := self._numpy_warnings[place]) <= _ALWAYS_NOTED or not count & (count - 1):
                self._look()

    def _count_a_conversion(self, caller: FrameType) -> bool | None:
        """Count one unless plumbing made it. Returns whether the caller has a check, or None for plumbing."""
        if (has_a_check := self._has_a_check(caller)) is not None:
            self._hooks.conversions += 1
            if self._hooks.conversions >= self._hooks.due_at:
                self._look_if_updates_have_stopped()
        return has_a_check

    def _look_if_updates_have_stopped(self) -> None:
        """Look if an optimizer has had no step for longer than ever before, by the count of conversions."""
        stalled = []
        for watched, updates in list(self._updates.items()):
            if self._hooks.conversions >= updates.due_at:
                if updates.stacks and watched.last_node == updates.last_node:
                    stalled.append(watched)
                    updates.patience *= 4
                updates.last_node, updates.due_at = watched.last_node, self._hooks.conversions + updates.patience
        self._hooks.due_at = min((each.due_at for each in self._updates.values()), default=2 * self._hooks.conversions)
        if stalled:
            self._look(stalled)

    # Looking.

    def _look(self, until_steps_of: Sequence[WatchedOptimizer] | None = None) -> bool:
        """Follow the guards until these optimizers, or else all, have stepped. Returns whether that can be done."""
        follower = this_threads_follower()
        if not (self.is_on and follower.add(self)):
            return False
        self.window = Window(_EVENTS_IN_A_LOOK)
        self._awaited.update({watched: watched.last_node for watched in until_steps_of or list(self._updates)})
        follower.join_running_frames(self)
        return True

    def _is_look_over(self) -> bool:
        if any(self.followed.values()) and self.is_on:
            return False
        has_stepped = all(each.last_node != node or not each.optimizer() for each, node in self._awaited.items())
        return has_stepped or self.window.is_over or not self.is_on

    def _end_look(self, innermost: FrameType | None) -> None:
        self._awaited.clear()
        self.stop_following(innermost)

    def stop(self) -> None:
        self.is_on = False
        if this_threads_follower().has(self):
            self._end_look(None)

    def join(self, frame: FrameType) -> None:
        if id(frame.f_code) in self._on_the_way or self._has_a_check(frame) or self._is_before_any_update(frame):
            self.followed[frame] = None

    def on_call(self, frame: FrameType) -> None:
        self.window.spent += 1
        if self.window.spent % _FIRST_PATIENCE == 0 and self._is_look_over():
            self._end_look(frame.f_back)
        else:
            self.join(frame)

    def on_statement(self, frame: FrameType, statement: Statement | None) -> None:
        if statement is None or not self.is_on:
            return
        if suspicion := self.followed[frame]:
            self._follow_the_guard(frame, suspicion, statement)
        if guards.checked_by(statement):
            self._examine(frame)

    def on_exception(self, frame: FrameType, error: BaseException) -> None:
        if self.is_on and isinstance(error, Exception) and (updates := self._lines_to_updates(frame)):
            guard = guards.guard_on_an_error(source_of(file_of(frame)), frame.f_lineno, updates)
            with self._tracer.paused():
                if guard and not self.followed[frame] and crashes.numerical_cause(error, self._frames):
                    self._on_bad_value(frame, error)
                    self._open(frame, guard, updates, self._tracer.origin_of_error(error), [])
            if guard and (suspicion := self.followed[frame]) and any(holds(guard, line) for line in updates):
                suspicion.hold.is_an_update = guards.ends_an_error(guard)
                self._settle(frame, suspicion, None)  # at once, since a handler may exit from C

    def on_return(self, frame: FrameType, value: object) -> None:
        if self.is_on and (suspicion := self.followed[frame]) and suspicion.has_begun:
            self._settle(frame, suspicion, None)

    # Judging.

    def _examine(self, frame: FrameType, *more: Any) -> bool:
        """Suspect the guard that this frame's check decides, if that has a non-finite value. Returns whether it has."""
        statement = statement_at(frame)
        checked = [peek(node, frame) for node in guards.checked_by(statement)] if statement else []
        release_locals(frame)
        with self._tracer.paused():
            found = leaves([*more, *checked], _MOST_ITEMS)
            bad = [leaf for leaf in found if may_read(leaf) and not leaf_is_finite(leaf)]
        if bad:
            self._suspect(frame, bad)
        return bool(bad)

    def _suspect(self, checker: FrameType, values: list[Any]) -> None:
        for frame in self._shown_frames(checker):
            if self.followed.get(frame):
                return
            updates = self._lines_to_updates(frame)
            guard = updates and guards.guard_on_a_check(source_of(file_of(frame)), frame.f_lineno, updates)
            if guard and self._false_alarms[guard] < _FALSE_ALARMS:
                self._on_bad_value(checker, None)
                self._open(frame, guard, updates, self._tracer.origin_of(values), values)
                return
        self._look()  # it may raise, and a caller catch that

    def _open(
        self,
        frame: FrameType,
        guard: ast.stmt,
        updates: dict[int, list[WatchedOptimizer]],
        origin: Origin | None,
        values: list[Any],
    ) -> None:
        place = f"{self._frames.display(file_of(frame))}:{guard.lineno}"
        losses = [each for each in values if is_tensor(each) and torch_private.is_computed(each)]
        updates = {line: self._likeliest(optimizers, losses) for line, optimizers in updates.items()}
        if self._look([watched for optimizers in updates.values() for watched in optimizers]):
            hold = Hold(place, self._frames.sites(frame), origin, any(each.numel() == 1 for each in losses))
            self.followed[frame] = _Suspicion(guard, updates, hold, holds(guard, frame.f_lineno))
        elif self.is_on:
            self._on_unfollowed(_UNFOLLOWED.format(place))

    def _follow_the_guard(self, frame: FrameType, suspicion: _Suspicion, statement: Statement) -> None:
        guard, node = suspicion.guard, statement.node
        if holds(guard, statement.line):
            reached = range(statement.line, statement.last_line + 1)
            if statement.line != guard.lineno:  # one on the line of its `if` is heard of whether or not it runs
                suspicion.updates = {line: each for line, each in suspicion.updates.items() if line not in reached}
            suspicion.has_begun = True
        elif not suspicion.has_begun:
            if statement.line > guard.lineno:  # it has gone another way
                self.followed[frame] = None
        elif not (isinstance(node, (ast.With, ast.Try)) and holds(node, guard.lineno)):
            self._settle(frame, suspicion, node)

    def _settle(self, frame: FrameType, suspicion: _Suspicion, then: ast.stmt | None) -> None:
        """Tell of the update that the guard has held back, if it has, now that this statement has come after it."""
        self.followed[frame], guard, hold = None, suspicion.guard, suspicion.hold
        lines = guards.passed_over(guard, suspicion.updates, then)
        if not lines and self._has_left_the_training(frame, guard, then):
            lines, hold.is_an_update = set(suspicion.updates), False
        self._false_alarms[guard] = 0 if lines else self._false_alarms[guard] + 1
        if optimizers := next((suspicion.updates[line] for line in sorted(lines)), None):
            self._look(optimizers[:1])
            self._on_hold(optimizers[0], hold)

    def _has_left_the_training(self, frame: FrameType, guard: ast.stmt, then: ast.stmt | None) -> bool:
        loops = guards.loops_around(source_of(file_of(frame)), guard.lineno)
        # A test runner's loops are no part of the training.
        callers = dropwhile(
            lambda each: not self._frames.is_users(file_of(each)), self._shown_frames(frame.f_back)[::-1]
        )
        is_outermost = not any(guards.loops_around(source_of(file_of(each)), each.f_lineno) for each in callers)
        return bool(loops) and is_outermost and not (then and holds(loops[0], then.lineno))

    def _lines_to_updates(self, frame: FrameType) -> dict[int, list[WatchedOptimizer]]:
        """Returns the lines of this frame's function that lead to updates, with the optimizers that they are of."""
        if self._is_before_any_update(frame):
            lines = guards.lines_that_call_backward(source_of(file_of(frame)), frame.f_lineno)
            return {line: list(self._updates) for line in lines if self._updates}
        if id(frame.f_code) not in self._on_the_way:
            return {}
        callers = _stack(self._shown_frames(frame.f_back))
        found = list(self._calls_from(frame.f_code))
        # One function may serve several optimizers, each of which has callers of its own.
        own = [each for each in found if each[0] == callers] or found
        by_line: dict[int, list[WatchedOptimizer]] = {}
        for _, line, watched in own:
            by_line.setdefault(line, []).append(watched)
        return by_line

    def _calls_from(self, function: CodeType) -> Iterator[tuple[Stack, int, WatchedOptimizer]]:
        """Yield the function's callers, its line and the optimizer, for each way in which it has led to an update."""
        for watched, updates in list(self._updates.items()):
            for stack in updates.stacks if watched.optimizer() else ():
                for depth, (code, line) in enumerate(stack):
                    if code is function:
                        yield stack[:depth], line, watched

    def _likeliest(self, optimizers: list[WatchedOptimizer], losses: list[Any]) -> list[WatchedOptimizer]:
        """Order a line's optimizers: those that the bad value reaches, are in use, and have waited longest first."""
        if len(set(optimizers)) == 1:
            return optimizers[:1]
        reached = set(map(id, leaves_of(losses)))
        newest = max(self._updates[watched].first_node for watched in optimizers)

        def order(watched: WatchedOptimizer) -> tuple[bool, bool, int]:
            return reached.isdisjoint(map(id, watched.parameters())), watched.last_node < newest, watched.last_node

        return sorted(optimizers, key=order)

    def _is_before_any_update(self, frame: FrameType) -> bool:
        return not self._on_the_way and "backward" in frame.f_code.co_names and self._frames.is_users(file_of(frame))

    def _has_a_check(self, frame: FrameType) -> bool | None:
        """Returns whether the frame's function tests for non-finite values, or None if it is plumbing."""
        code, callers = frame.f_code, self._hooks.callers
        if id(code) not in callers:
            if len(callers) >= _MOST_FUNCTIONS:
                callers.clear()
                self._known.clear()
                self._harmless.clear()
            owner, has_a_check = self._frames.owner(file_of(frame)), None
            if owner is Owner.USER:
                has_a_check = guards.has_a_check(guards.lines_of(source_of(file_of(frame)), code))
            elif owner is not Owner.PLUMBING:  # reading the source of every library would be slow
                has_a_check = owner is Owner.LIBRARY and any(map(guards.FINITENESS_CHECK.fullmatch, code.co_names))
            callers[id(code)] = has_a_check
            self._known.append(code)
        return callers[id(code)]

    def _shown_frames(self, innermost: FrameType | None) -> list[FrameType]:
        return [frame for frame in stack_of(innermost) if self._frames.owner(file_of(frame)) in _SHOWN]


def _stack(frames: list[FrameType]) -> Stack:
    return tuple((frame.f_code, frame.f_lineno) for frame in reversed(frames))


def _is_one_value(tensor: Any) -> bool:
    """Whether the tensor has one element, which can be read without any effect."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return is_ordinary and may_read(tensor) and tensor.numel() == 1 and has_memory(tensor)
