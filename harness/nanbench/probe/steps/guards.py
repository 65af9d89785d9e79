"""Noticing when a script's own guard keeps a non-finite value from an update.

`if not torch.isfinite(loss): continue` leaves no bad gradient for a detector to see. So when a function that leads
to an update meets a non-finite value in a check or an exception, its next statements are followed, to see whether it
passes the update over.
"""

from __future__ import annotations

import ast
import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import CodeType, FrameType
from typing import Any, Literal, Protocol

import torch

from nanbench.evidence.origin import Origin
from nanbench.probe.follow.follower import Consumer, this_threads_follower
from nanbench.probe.follow.schedule import Window
from nanbench.probe.hooks.guard_events import GuardHooks
from nanbench.probe.hooks.torch_private import is_computed, next_sequence_number
from nanbench.probe.introspect import crashes
from nanbench.probe.introspect.frames import Owner, Site, stack_of
from nanbench.probe.introspect.values import (
    has_finite_sum,
    has_memory,
    is_plain_float_tensor,
    is_tensor,
    leaf_is_finite,
    leaves,
    may_read,
)
from nanbench.probe.introspect.variables import evaluate, peek, release_locals
from nanbench.probe.source import guards
from nanbench.probe.source.index import file_of, holds, source_of, statement_at
from nanbench.probe.source.statements import Statement, references
from nanbench.probe.steps.optimizers import WatchedOptimizer
from nanbench.probe.steps.update_sites import FIRST_PATIENCE, UpdateSites
from nanbench.probe.trace.tracer import Tracer

_EVENTS_IN_A_LOOK, _CALLS_BETWEEN_CHECKS = 1_000_000, 16
_SIGNS_ALWAYS_LOOKED_AT = 8
_FALSE_ALARMS = 16
"""A check that has met a non-finite value this often in a row, and held nothing back, is taken to be of a mask."""
_MOST_ITEMS, _MOST_FUNCTIONS = 256, 20_000
_UNFOLLOWED = "The guard at {} met a non-finite value, and could not be followed under a debugger or a coverage tool."
Response = Literal["went on", "left", "ended", "replaced"]
"""
went on: the guard's loop went on to its next item.
left: the guard left its loop or its function, which may or may not end the training.
ended: the guard only ended the training or passed an error on, so that it never counts as a skip.
replaced: the guard put another value in the place of the loss, which is a skip if that gives no gradient.
"""


@dataclass
class Hold:
    """One update that a guard has held back."""

    guard: str
    """The guard's FILE:LINE."""
    callers: list[Site]
    origin: Origin | None
    is_of_a_loss: bool
    how: Response = "left"


class HoldListener(Protocol):
    def on_guarded_value(self, frame: FrameType, error: BaseException | None) -> None: ...
    def on_hold(self, watched: WatchedOptimizer, hold: Hold) -> None: ...
    def on_idle_guard(self) -> None: ...
    def on_unfollowed(self, reason: str) -> None: ...


@dataclass
class _Suspicion:
    """A guard that has met a non-finite value, and has yet to show what it does about it."""

    guard: ast.stmt
    updates: dict[int, WatchedOptimizer]
    """The lines of the guard's function that lead to updates and have not been run since, with their optimizers."""
    hold: Hold
    has_begun: bool
    """Whether the function has come to the guard. A flag is set some statements before the guard that tests it."""


class Guards(Consumer):
    """Finds the updates that guards hold back, and tells its listener.

    A check of a tensor is heard as it happens. Any other is seen only during a look, in which statements are followed.
    A look begins at a numpy warning, when a bad tensor becomes an array, at an error that torch is about to raise, and
    when updates have stopped coming. A script whose source has no guard is not listened to.
    """

    followed: dict[FrameType, _Suspicion | None]

    def __init__(self, tracer: Tracer, hooks: GuardHooks, listener: HoldListener, has_checks: bool | None) -> None:
        super().__init__()
        self._tracer, self._frames, self._hooks, self._listener = tracer, tracer.frames, hooks, listener
        self.sites = UpdateSites()
        self._known: list[CodeType] = []
        """The functions in the hooks' `callers`, which are kept so that their ids stay theirs."""
        self._harmless: set[tuple[int, int, bool]] = set()
        """The function, instruction and outcome of each condition that has been seen to pass finite values."""
        self._false_alarms: Counter[ast.stmt] = Counter()
        self._signs: Counter[tuple[str, int]] = Counter()
        self._awaited: dict[WatchedOptimizer, int] = {}
        """The optimizers whose next steps will end the look, each with its `last_node`."""
        self._last_guard: ast.stmt | None = None
        self._runs_since_its_hold = 0
        self._last_caught: tuple[int, int, int] | None = None
        """What tells the latest error that a guard has caught, which may be raised again and caught further out."""
        self.has_checks = has_checks
        """Whether the user's code tests for non-finite values anywhere, once that has been read. A fork inherits it."""
        self._has_guards, self._is_on = False, True
        hooks.conversions, hooks.due_at = 0, FIRST_PATIENCE
        hooks.callers.clear()

    # Deciding whether to listen.

    def note_optimizer(self, watched: WatchedOptimizer) -> None:
        if self.has_checks is None:
            self.has_checks = any(guards.has_a_check_anywhere(source_of(file)) for file in self._frames.users_modules())
            self._hooks.hear_conversions(self.has_checks)  # a guard may hold back the very first update
        self.sites.add_optimizer(watched)

    def note_update(self, watched: WatchedOptimizer) -> None:
        """Remember the calls that have led to this backward() or step(), and listen if they have guards."""
        self._last_guard = None
        for frame, suspicion in list(self.followed.items()):
            if suspicion and frame.f_lineno == suspicion.guard.lineno:  # as in `if is_finite: update()`
                self.followed[frame] = None
        self.note_optimizer(watched)
        if self.sites.count_a_call(watched) and self.sites.add_stack(watched, running := self._shown(sys._getframe())):
            for frame in running:
                self._has_guards |= self._may_have_a_guard(frame)
            self._hooks.hear_conversions(self._has_guards)

    def _may_have_a_guard(self, frame: FrameType) -> bool:
        file, line = file_of(frame), frame.f_lineno
        if not self._frames.is_users(file):  # it may act on what the user's check gives it, as Lightning does
            is_worth_reading = not self._has_guards and (self.has_checks or self._has_a_check(frame))
            return bool(is_worth_reading and guards.conditions_on(source_of(file), line))
        source = source_of(file)
        self.has_checks = self.has_checks or guards.has_a_check_anywhere(source)  # as a notebook's cell may
        if may_catch := guards.may_catch_a_bad_value(source, line):
            self._hooks.hear_refusing_operators()
        conditions = guards.conditions_on(source, line)
        tested = [evaluate(node, frame) for condition in conditions for node in references(condition)]
        release_locals(frame)
        if has_a_threshold := any(map(_is_a_loss, tested)):
            self._has_a_check(frame)
            self._hooks.callers[id(frame.f_code)] = True
        return may_catch or has_a_threshold or bool(conditions and self.has_checks)

    # What the hooks hear.

    def on_truth_value(self, tensor: Any, caller: FrameType) -> None:
        if self._count_a_conversion(caller) and _is_one_value(tensor):
            with self._tracer.paused():
                outcome = id(caller.f_code), caller.f_lasti, bool(tensor)
            if outcome not in self._harmless and not self._examine(caller):
                self._harmless.add(outcome)
                if (*outcome[:2], not outcome[2]) in self._harmless:  # it may have tested the result of a check
                    self._look()

    def on_number(self, tensor: Any, caller: FrameType) -> None:
        has_a_check = self._count_a_conversion(caller)
        # A loss may be checked by a function that is given only its number.
        if has_a_check is not None and (has_a_check or tensor.requires_grad) and _is_one_value(tensor):
            with self._tracer.paused():
                is_bad = tensor.is_floating_point() and not math.isfinite(tensor.item())
            if is_bad:
                self._look()
                self._examine(caller, tensor)

    def on_conversion(self, tensor: Any, caller: FrameType) -> None:
        if self._count_a_conversion(caller) and tensor.is_cpu and may_read(tensor) and is_plain_float_tensor(tensor):
            with self._tracer.paused():
                is_bad = not has_finite_sum(tensor.detach())
            if is_bad and self._look_now_and_then(caller):
                self._examine(caller)  # its statement has begun, and may be the check

    def before_an_operator_that_refuses(self, tensor: Any) -> None:
        if tensor.is_cpu and may_read(tensor) and is_plain_float_tensor(tensor) and not has_finite_sum(tensor.detach()):
            self._look()

    def before_a_refusal(self) -> None:
        self._look()

    def on_numpy_warning(self, frame: FrameType) -> None:
        if self._has_guards or (self.has_checks and not self.sites.functions):
            self._look_now_and_then(frame)

    def _look_now_and_then(self, frame: FrameType) -> bool:
        """Look at the first signs from a line, and then ever more seldom, since a mask gives one at every step."""
        self._signs[place := (file_of(frame), frame.f_lineno)] += 1
        count = self._signs[place]
        return (count <= _SIGNS_ALWAYS_LOOKED_AT or not count & (count - 1)) and self._look()

    def _count_a_conversion(self, caller: FrameType) -> bool | None:
        """Count one unless plumbing made it. Returns whether the caller has a check, or None for plumbing."""
        hooks = self._hooks
        if (has_a_check := self._has_a_check(caller)) is not None:
            hooks.conversions += 1
            if hooks.conversions >= hooks.due_at:
                stalled, hooks.due_at = self.sites.stalled(hooks.conversions)
                if stalled:
                    self._look(stalled)
        return has_a_check

    # Looking.

    def at_end(self) -> None:
        if self._last_guard and self._runs_since_its_hold:  # it has since let a value pass, which led to no update
            self._listener.on_idle_guard()

    def stop(self) -> None:
        self._is_on = False
        if this_threads_follower().has(self):
            self._end_look(None)

    def _look(self, until_steps_of: Sequence[WatchedOptimizer] | None = None) -> bool:
        """Follow the guards until these optimizers, or else the latest, step again. Returns whether it can."""
        follower = this_threads_follower()
        if not (self._is_on and follower.add(self)):
            return False
        self.window = Window(_EVENTS_IN_A_LOOK)
        optimizers = until_steps_of or sorted(self.sites.optimizers, key=lambda each: each.last_node)[-1:]
        self._awaited.update({watched: watched.last_node for watched in optimizers})
        follower.join_running_frames(self)
        return True

    def _is_look_over(self) -> bool:
        if any(self.followed.values()) and self._is_on:
            return False
        has_stepped = all(each.last_node != node or not each.optimizer() for each, node in self._awaited.items())
        return has_stepped or self.window.is_over or not self._is_on

    def _end_look(self, innermost: FrameType | None) -> None:
        self._awaited.clear()
        self.stop_following(innermost)

    def join(self, frame: FrameType) -> None:
        is_known = id(frame.f_code) in self.sites.functions
        if is_known or self._has_a_check(frame) or (not self.sites.functions and self._frames.is_users(file_of(frame))):
            self.followed[frame] = None

    def on_call(self, frame: FrameType) -> None:
        self.window.spent += 1
        if not self.window.spent % _CALLS_BETWEEN_CHECKS and self._is_look_over():
            self._end_look(frame.f_back)
        else:
            self.join(frame)

    def on_statement(self, frame: FrameType, statement: Statement | None) -> None:
        if statement is None or not self._is_on:
            return
        if suspicion := self.followed[frame]:
            self._follow_the_guard(frame, suspicion, statement)
        if self._last_guard and _begins(self._last_guard, statement) and id(frame.f_code) in self.sites.functions:
            self._runs_since_its_hold += 1
            if self._runs_since_its_hold > 1:  # it has let a value pass, and that led to no update either
                self._last_guard = None
                self._listener.on_idle_guard()
        if guards.checked_by(statement):
            self._examine(frame)

    def on_exception(self, frame: FrameType, error: BaseException) -> None:
        if not (self._is_on and isinstance(error, Exception)) or self.followed[frame]:
            return
        updates = self._lines_to_updates(frame, [])
        guard = guards.guard_on_an_error(source_of(file_of(frame)), frame.f_lineno, updates) if updates else None
        with self._tracer.paused():
            cause = crashes.numerical_cause(error, self._frames) if guard else None
            # Keeping the exception would keep its frames alive. Another with its id needs more work to come about.
            identity = id(cause), next_sequence_number(), self._hooks.conversions
            if not (guard and cause) or identity == self._last_caught:
                return
            self._last_caught = identity if guards.ends_an_error(guard) else None
            self._listener.on_guarded_value(frame, error)
            suspicion = self._open(frame, guard, updates, self._tracer.origin_of_error(error), [])
        if suspicion and any(holds(guard, line) for line in updates):  # at once, since a handler may exit from C
            self._hold(frame, suspicion, set(updates), "left" if guards.ends_an_error(guard) else "ended")

    def on_return(self, frame: FrameType, value: object) -> None:
        if self._is_on and (suspicion := self.followed[frame]) and suspicion.has_begun:
            self._settle(frame, suspicion, None)

    # Judging.

    def _examine(self, frame: FrameType, *more: Any) -> bool:
        """Suspect the guard that this frame's check decides, if that has a non-finite value. Returns whether it has."""
        checked = list(more)
        if statement := statement_at(frame):
            checked += [peek(node, frame) for node in guards.checked_by(statement)]
            checked += filter(_is_a_loss, (evaluate(node, frame) for node in guards.bounded_by(statement)))
            release_locals(frame)
        with self._tracer.paused():
            bad = [leaf for leaf in leaves(checked, _MOST_ITEMS) if may_read(leaf) and not leaf_is_finite(leaf)]
        if bad:
            self._suspect(frame, bad)
        return bool(bad)

    def _suspect(self, checker: FrameType, values: list[Any]) -> None:
        losses = [each for each in values if is_tensor(each) and is_computed(each)]
        for frame in self._shown(checker):
            if self.followed.get(frame):
                return
            updates = self._lines_to_updates(frame, losses)
            guard = updates and guards.guard_on_a_check(source_of(file_of(frame)), frame.f_lineno, updates)
            if guard and self._false_alarms[guard] < _FALSE_ALARMS and not _is_only_evaluating(frame):
                self._listener.on_guarded_value(checker, None)
                suspicion = self._open(frame, guard, updates, self._tracer.origin_of(values), losses)
                if suspicion and self._frames.is_users(file_of(checker)) and not self._frames.is_users(file_of(frame)):
                    suspicion.hold.guard = f"{self._frames.display(file_of(checker))}:{checker.f_lineno}"
                    suspicion.hold.callers = self._frames.sites(checker)
                return
        self._look()  # it may raise, and a caller catch that

    def _open(
        self,
        frame: FrameType,
        guard: ast.stmt,
        updates: dict[int, list[WatchedOptimizer]],
        origin: Origin | None,
        losses: list[Any],
    ) -> _Suspicion | None:
        place = f"{self._frames.display(file_of(frame))}:{guard.lineno}"
        chosen = {line: self.sites.likeliest(optimizers, losses) for line, optimizers in updates.items()}
        if not self._look():
            if self._is_on:
                self._listener.on_unfollowed(_UNFOLLOWED.format(place))
            return None
        hold = Hold(place, self._frames.sites(frame), origin, any(map(_is_a_loss, losses)))
        self.followed[frame] = suspicion = _Suspicion(guard, chosen, hold, holds(guard, frame.f_lineno))
        return suspicion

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
        guard, updates = suspicion.guard, set(suspicion.updates)
        loops = guards.loops_around(source_of(file_of(frame)), guard.lineno)
        if lines := guards.passed_over(guard, updates, then):
            goes_on = loops and then and isinstance(loops[-1], ast.For) and holds(loops[-1], then.lineno)
            self._hold(frame, suspicion, lines, "went on" if goes_on else "left")
        elif guards.replaces_what_it_checks(guard) and suspicion.hold.is_of_a_loss:
            self._hold(frame, suspicion, {line for line in updates if line > guard.lineno}, "replaced")
        elif loops and not (then and holds(loops[0], then.lineno)) and not self._is_in_a_callers_loop(frame):
            self._hold(frame, suspicion, updates, "ended")
        else:
            self._hold(frame, suspicion, set(), "left")

    def _hold(self, frame: FrameType, suspicion: _Suspicion, lines: set[int], how: Response) -> None:
        self.followed[frame], guard = None, suspicion.guard
        self._false_alarms[guard] = 0 if lines else self._false_alarms[guard] + 1
        if lines:
            watched = suspicion.updates[min(lines, key=lambda line: (line < guard.lineno, line))]
            self._look([watched])
            self._last_guard, self._runs_since_its_hold = guard, 0
            self._listener.on_hold(watched, replace(suspicion.hold, how=how))

    def _is_in_a_callers_loop(self, frame: FrameType) -> bool:
        callers = self._shown(frame)[1:]
        return any(guards.loops_around(source_of(file_of(each)), each.f_lineno) for each in callers)

    def _lines_to_updates(self, frame: FrameType, losses: list[Any]) -> dict[int, list[WatchedOptimizer]]:
        """Returns the lines of this frame's function that lead to updates, with the optimizers that they are of."""
        found = self.sites.lines_in(self._shown(frame)) if id(frame.f_code) in self.sites.functions else {}
        statement = statement_at(frame)
        if statement and self._frames.is_users(file_of(frame)) and (idle := self.sites.never_updated(losses)):
            names = [ast.unparse(node) for node in guards.checked_by(statement) if _is_a_loss(evaluate(node, frame))]
            release_locals(frame)
            lines = guards.lines_that_may_learn(source_of(file_of(frame)), frame.f_lineno, names)
            found = {line: list(idle) for line in lines} | found
        return found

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

    def _shown(self, innermost: FrameType | None) -> list[FrameType]:
        """Returns the running frames of the user's and of libraries, from this one outwards.

        What lies outside all of the user's, such as a test runner or a notebook's kernel, is no part of the training.
        """
        owned = [(frame, self._frames.owner(file_of(frame))) for frame in stack_of(innermost)]
        last = max((depth for depth, (_, owner) in enumerate(owned) if owner is Owner.USER), default=len(owned))
        return [frame for frame, owner in owned[: last + 1] if owner in (Owner.USER, Owner.LIBRARY)]


def _is_only_evaluating(frame: FrameType) -> bool:
    """Whether the function's caller has switched gradients off, so that it could not have taken an update."""
    around = source_of(file_of(frame)).statements_around(frame.f_lineno)
    return not (torch.is_grad_enabled() or any(isinstance(each, ast.With) for each in around))


def _begins(guard: ast.stmt, statement: Statement) -> bool:
    return statement.node is guard or (statement.line == guard.lineno and statement.node in getattr(guard, "body", ()))


def _is_a_loss(value: Any) -> bool:
    return is_tensor(value) and _is_one_value(value) and is_computed(value)


def _is_one_value(tensor: Any) -> bool:
    """Whether the tensor has one element, which can be read without any effect."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return is_ordinary and may_read(tensor) and tensor.numel() == 1 and has_memory(tensor)
