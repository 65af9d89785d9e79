"""Following non-finite values through numpy and plain Python, one statement of the user's code at a time."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, is_dataclass
from itertools import islice, takewhile
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from nanbench.probe.follow.follower import Consumer, this_threads_follower
from nanbench.probe.follow.labels import (
    Birth,
    Label,
    Occurrence,
    describe_result,
    from_warning,
    most_to_blame,
    record_inputs,
)
from nanbench.probe.follow.schedule import Window
from nanbench.probe.follow.tags import PossibleSource, PossibleSources, Tags, best_match
from nanbench.probe.introspect.callees import resolve
from nanbench.probe.introspect.frames import Frames, Location, Owner, is_environment, phase_of, stack_of
from nanbench.probe.introspect.values import is_tensor, leaf_is_finite, leaves, may_read, worst
from nanbench.probe.introspect.variables import (
    MISSING,
    attribute,
    attributes,
    evaluate,
    peek,
    receiver_of,
    variables_of,
)
from nanbench.probe.source.index import file_of, statement_at
from nanbench.probe.source.statements import GROWS, Statement

# Results are looked at after every statement, so only this many items of a container are.
_RESULT_ITEMS = 256
_CALLS_IN_A_STATEMENT = 5
"""How many calls into libraries cost as much to follow as one statement of the user's."""
_SECONDS_FOR_A_STATEMENT = 1e-3
_DATASET_METHODS = frozenset({"__getitem__", "__iter__", "__next__"})


@dataclass
class _CurrentStatement:
    """The statement that a frame of the user's code is in."""

    statement: Statement | None = None
    inputs: list[Any] = field(default_factory=list)
    candidates: PossibleSources = field(default_factory=PossibleSources)
    warnings: list[Birth] = field(default_factory=list)
    was_handed_untraced: bool = False
    """Whether a function that the statement called returned a non-finite value with no label."""


def window_of(statements: int, updates: int) -> Window:
    """Returns a window in which to follow a run that may be healthy. It is over sooner if the following is slow."""
    return Window(
        statements * _CALLS_IN_A_STATEMENT, updates, statements * _SECONDS_FOR_A_STATEMENT, _CALLS_IN_A_STATEMENT
    )


class PythonTracer(Consumer):
    """The half of the tracer that follows numbers and arrays, with the statement follower of one thread.

    After each statement of the user's code it labels the non-finite values that the statement wrote, from the labels
    of those that it read or from a numpy warning. A whole array has one label. It runs none of the user's code.

    It has two ways of running. Beside the torch tracer it is installed until it is removed. Alone it follows a
    `Window` of statements, and gives each tensor one label too. That leaves every bit of a healthy run as it was,
    whereas tracing torch can change which kernels run.
    """

    followed: dict[FrameType, _CurrentStatement]
    awaited: dict[FrameType, Birth]

    def __init__(
        self,
        frames: Frames,
        current_update: Callable[[], int],
        on_export: Callable[[Label], None],
        on_error: Callable[[Exception], None],
        earlier: PythonTracer | None = None,
    ) -> None:
        super().__init__()
        self._frames, self._current_update = frames, current_update
        self.on_export, self._on_error = on_export, on_error
        self.tags: Tags = Tags(earlier.tags if earlier else None)
        self.holder_tags: Tags = Tags(earlier.holder_tags if earlier else None)
        """Labels the user's objects that were given a bad attribute, which untraced code may have replaced since."""
        self._is_alone = False
        self._outermost = PossibleSources()
        self.tensor_label: Callable[[Any], Label | None] = self._tag_of

    def install(self, undo: ExitStack) -> None:
        follower = this_threads_follower()
        follower.add(self, displaces=True)
        undo.callback(self.stop_following)
        follower.join_running_frames(self)

    def follow(self, window: Window) -> bool:
        """Follow this thread until the window is over. Returns False if a debugger or the like is tracing it."""
        follower, was_following = this_threads_follower(), self.is_following
        self.window, self._is_alone = window, True
        if not follower.add(self):
            return False
        if not was_following:
            self._outermost = PossibleSources()
            self.followed.clear()
        follower.join_running_frames(self)
        return True

    @property
    def is_following(self) -> bool:
        return this_threads_follower().has(self)

    # Questions from the tracer.

    def label_of(self, value: object) -> Label | None:
        return most_to_blame(candidate.label for candidate in self._labelled([value]))

    def source_of(
        self, frame: FrameType, value: str, shape: tuple[int, ...], operation: Occurrence, visible_only: bool = False
    ) -> Label | None:
        """Returns the label for a value that appears under `frame`, judged by what the running statement holds."""
        called_library = operation.location.callee is not None
        for depth, (current, running) in enumerate(self._enclosing(frame)):
            candidates = [*self._labelled(running.inputs, tensors=not visible_only), *running.candidates.all()]
            if visible_only:
                candidates = [candidate for candidate in candidates if candidate.shape == ()]
            candidates += [PossibleSource(Label.of(birth), shape) for birth in self._new_births(running, candidates)]
            label = best_match(candidates, value, shape)
            if label:
                return label.through(operation, value, inferred=depth > 0 or called_library)
            if visible_only or not self._has_untraced(running) or not self._called_by_library(current):
                return None
        label = best_match(self._outermost.all(), value, shape)
        return label.through(operation, value, inferred=True) if label else None

    def kept_by_library(
        self, frame: FrameType, value: str, shape: tuple[int, ...], holders: Sequence[object]
    ) -> Label | None:
        candidates = self._labelled(list(holders))
        candidates += [PossibleSource(label, None) for label in map(self.holder_tags.get, holders[-1:]) if label]
        if candidates or any(map(self._is_opaque, holders)):
            candidates += [candidate for _, running in self._enclosing(frame) for candidate in running.candidates.all()]
        return best_match(candidates, value, shape)

    def held_by_library(self, frame: FrameType, value: str) -> Label | None:
        """Returns the label of a number that a library passes to torch, if it still holds the user's own."""
        inside = takewhile(lambda current: current not in self.followed, stack_of(frame))
        variables = [v for f in inside if self._owner(f) is not Owner.PLUMBING for v in variables_of(f).values()]
        return best_match(self._labelled([v for v in variables if issubclass(type(v), float)]), value, ())

    def reads_untraced_value(self, frame: FrameType) -> bool:
        return any(self._has_untraced(running) for _, running in list(self._enclosing(frame))[:1])

    def writes_constant(self, frame: FrameType) -> bool:
        """Whether the innermost line, the user's or a library's, spells out an infinity or a NaN."""
        for current in stack_of(frame):
            if self._frames.owner(file_of(current)) is not Owner.PLUMBING:
                statement = statement_at(current)
                return statement is not None and statement.has_constant
        return False

    def receive(self, frame: FrameType, label: Label, result: Any) -> None:
        """Give a tensor's label to the array, list or number that it has been turned into."""
        for leaf in self._bad_leaves(result):
            self.tags.set(leaf, label)
        self._candidates_for(frame).add(PossibleSource(label, np.shape(result)))

    def on_warning(self, message: str, caller: FrameType) -> Birth:
        birth = from_warning(message, self._operation(caller, "numpy"))
        running = self.followed.get(caller)
        if running and running.statement:
            record_inputs(birth, running.statement, running.inputs)
            running.warnings = [*running.warnings[:3], birth]
        elif caller not in self.awaited:
            # In code that is not followed, the warning counts only if a bad value outlives the call.
            self.awaited[caller] = birth
            this_threads_follower().attach(caller)
        return birth

    # Following frames.

    def _owner(self, frame: FrameType) -> Owner:
        return self._frames.owner(file_of(frame))

    def _is_followed(self, frame: FrameType) -> bool:
        name = frame.f_code.co_name
        return self._owner(frame) is Owner.USER and (name == "<module>" or not name.startswith("<"))

    def join(self, frame: FrameType) -> None:
        if self._is_followed(frame):
            self._begin(frame, statement_at(frame))

    def on_call(self, frame: FrameType) -> None:
        # Plumbing does not count, because nanbench's own work on a warning would use the window up.
        if self._is_alone and self._owner(frame) is not Owner.PLUMBING:
            self.window.spent += 1
        if self.window.is_over:
            self.stop_following(frame.f_back)
        elif self._is_followed(frame):
            self.followed[frame] = _CurrentStatement()

    def on_statement(self, frame: FrameType, statement: Statement | None) -> None:
        if self.window.is_over:
            del self.followed[frame]  # the rest is released at the next call, where this frame's variables can be
            return
        finished = self.followed[frame]
        try:
            self._finish(frame, finished, MISSING)
        finally:
            self._begin(frame, statement)

    def on_return(self, frame: FrameType, value: object) -> None:
        if frame not in self.followed:
            self._label_what_outlives(frame, self.awaited[frame], value)
        elif not self.window.is_over:
            self._finish(frame, self.followed[frame], value)
            self._hand_back(frame, value)

    def on_error(self, error: Exception) -> None:
        self._on_error(error)

    def _label_what_outlives(self, frame: FrameType, birth: Birth, returned: object) -> None:
        kept = list(attributes(receiver_of(frame)).values())
        earlier = self._earlier_cause(frame, birth)
        at_hand = self._bad_leaves([list(variables_of(frame).values()), kept]) if birth.value == "nan" else []
        if not earlier and any(worst(leaf) != "nan" and not self.tags.get(leaf) for leaf in at_hand):
            return  # the invalid operation only met an infinity that is older than the tracing
        for leaf in self._bad_leaves([returned, kept]):
            if not (is_tensor(leaf) or self.tags.get(leaf)) and (birth.value != "nan" or worst(leaf) == "nan"):
                label = earlier or describe_result(birth, leaf)
                self.tags.set(leaf, label)
                self._candidates_for(frame.f_back).add(PossibleSource(label, np.shape(leaf)))
                if any(leaf is each for each in leaves(returned)) and self._leaves_for_an_environment(frame):
                    self.on_export(label)

    def _earlier_cause(self, frame: FrameType, birth: Birth) -> Label | None:
        """Returns the label of an earlier infinity, if an invalid operation seems only to have followed from it."""
        if birth.value != "nan":
            return None
        candidates = [*self._labelled(list(variables_of(frame).values())), *self._candidates_for(frame).all()]
        infinite = [o.label for o in candidates if o.label.value != "nan" and not o.label.birth.is_mask]
        earlier = most_to_blame(infinite)
        return earlier.through(birth.operation, "nan", inferred=True) if earlier else None

    def _begin(self, frame: FrameType, statement: Statement | None) -> None:
        if statement:
            resolve(statement, frame)
        inputs = [peek(node, frame) for node in statement.reads] if statement else []
        self.followed[frame] = _CurrentStatement(statement, inputs)
        if statement and statement.is_cast:
            self._note_cast(frame, inputs)
        if statement and self.tags:
            for node in statement.divisors:
                if label := self.tags.get(peek(node, frame)):
                    label.birth.used_as_divisor = True
            for node in statement.updated:
                if label := self.tags.get(evaluate(node, frame)):
                    label.birth.is_fed_back = True
            for candidate in self._labelled(inputs, _RESULT_ITEMS) if statement.cleans else ():
                candidate.label.birth.is_cleaned = True

    def _note_cast(self, frame: FrameType, inputs: list[Any]) -> None:
        labelled = ((leaf, self.label_of(leaf)) for leaf in leaves(inputs, _RESULT_ITEMS))
        if values := [leaf for leaf, label in labelled if label and not label.birth.is_mask]:
            for outer, running in self._enclosing(frame):
                if running.statement:
                    self._frames.cast_under[file_of(outer), running.statement.line] = values

    def _finish(self, frame: FrameType, running: _CurrentStatement, returned: object) -> None:
        statement = running.statement
        if statement is None:
            return
        for candidate in running.candidates.all():  # handed back by a call or a property
            candidate.label.birth.used_as_divisor |= bool(statement.divisors)
            candidate.label.birth.is_cleaned |= statement.cleans
        written = [(node, peek(node, frame)) for node in statement.writes]
        receivers = [peek(node, frame) for node in statement.receivers]
        grown = [r[-1] for r in receivers if type(r) in (list, deque) and r and statement.calls & GROWS]
        overwritten = {id(value) for node, value in written if not isinstance(node, ast.Name)}
        for leaf in self._bad_leaves([[value for _, value in written], grown, returned]):
            if self.tags.get(leaf) is None or id(leaf) in overwritten or statement.has_constant:
                label = self._explain(frame, running, statement, leaf)
                if label:
                    self.tags.set(leaf, label)
        for node, value in written:
            if self.tags and isinstance(node, ast.Attribute) and (label := self._tag_of(value)):
                self.holder_tags.set(peek(node.value, frame), label)
        if self.tags or running.candidates.all():
            self._pass_to_libraries(running, statement, [*receivers, *(value for _, value in written)])

    def _explain(self, frame: FrameType, running: _CurrentStatement, statement: Statement, leaf: Any) -> Label | None:
        value = worst(leaf)
        operation = self._operation(frame, "python", statement.line)
        traced = self.source_of(frame, value, tuple(np.shape(leaf)), operation)
        if is_tensor(leaf):  # only the torch tracer can tell what makes a value in torch
            return traced if traced and not traced.birth.is_mask else None
        if traced and traced.birth in running.warnings:
            return describe_result(traced.birth, leaf)
        if traced and not (traced.birth.is_mask and value == "nan"):
            return traced
        if statement.has_constant and not traced:
            # An infinity in an observation or a reward is a fault, not a mask.
            is_mask = value != "nan" and (operation.phase != "env" or (value == "-inf" and np.ndim(leaf) > 0))
            return describe_result(Birth(operation._replace(op="constant"), "constant", value, is_mask), leaf)
        visible = any(True for _ in leaves(running.inputs, _RESULT_ITEMS))
        opaque = any(self._is_opaque(item) for item in running.inputs)
        if traced or (statement.arithmetic and visible and not opaque and not self._has_untraced(running)):
            library = "python" if type(leaf) is float else "numpy"
            birth = Birth(operation._replace(op=f"{library}.{statement.arithmetic or 'call'}"), "computed", value)
            birth.mask = traced.birth if traced else None
            record_inputs(birth, statement, running.inputs)
            return describe_result(birth, leaf)
        return None

    def _new_births(self, running: _CurrentStatement, candidates: list[PossibleSource]) -> list[Birth]:
        """Returns the statement's warnings, less any that only reacted to a value that was bad already."""
        infinite = any(o.label.value != "nan" and not o.label.birth.is_mask and o.shape is not None for o in candidates)
        births = []
        for birth in running.warnings:
            if birth.value != "nan":
                births.append(birth)
                infinite = True
            elif not infinite and not self._has_untraced(running, infinite_only=True):
                births.append(birth)
        return births

    def _pass_to_libraries(self, running: _CurrentStatement, statement: Statement, holders: list[Any]) -> None:
        opaque = [holder for holder in holders if self._is_opaque(holder)]
        sends = statement.sends
        if not opaque and not sends:
            return
        candidates = [*self._labelled(running.inputs, _RESULT_ITEMS, tensors=sends), *running.candidates.all()]
        label = most_to_blame(candidate.label for candidate in candidates)
        if label:
            for holder in opaque:
                self.tags.set(holder, label)
            if sends:
                self.on_export(label)

    def _hand_back(self, frame: FrameType, returned: Any) -> None:
        from_env = frame.f_code.co_name in ("step", "reset") and is_environment(receiver_of(frame))
        if from_env and type(returned) is tuple and returned and type(returned[-1]) is dict:
            returned = returned[:-1]  # nothing trains on `info`
        if frame.f_code.co_name in _DATASET_METHODS:  # this may be a data loader's worker
            for candidate in self._labelled([returned], _RESULT_ITEMS):
                self.on_export(candidate.label)
        for leaf in self._bad_leaves(returned):
            label = self.tags.get(leaf)
            if label is None and from_env and self._called_by_library(frame) and not is_tensor(leaf):
                label = describe_result(Birth(self._operation(frame, "input"), "entered", worst(leaf)), leaf)
                self.tags.set(leaf, label)
            if label:
                self._candidates_for(frame.f_back).add(PossibleSource(label, np.shape(leaf)))
                if from_env or self._leaves_for_an_environment(frame):
                    self.on_export(label)
            else:
                for _, running in islice(self._enclosing(frame.f_back), 1):
                    running.was_handed_untraced = True

    # Looking around.

    def _enclosing(self, frame: FrameType | None) -> Iterator[tuple[FrameType, _CurrentStatement]]:
        return ((f, self.followed[f]) for f in stack_of(frame) if f in self.followed)

    def _candidates_for(self, frame: FrameType | None) -> PossibleSources:
        return next((running.candidates for _, running in self._enclosing(frame)), self._outermost)

    def _called_by_library(self, frame: FrameType) -> bool:
        return any(self._owner(outer) is Owner.LIBRARY for outer in stack_of(frame.f_back))

    def _leaves_for_an_environment(self, frame: FrameType) -> bool:
        """Whether this frame returns to a library's environment or wrapper, which is followed no further."""
        caller = next((outer for outer in stack_of(frame.f_back) if self._owner(outer) is not Owner.PLUMBING), None)
        return caller is not None and self._owner(caller) is Owner.LIBRARY and phase_of(frame, "data") == "env"

    def _labelled(self, values: list[Any], limit: int = 100_000, tensors: bool = True) -> list[PossibleSource]:
        candidates = []
        for leaf in leaves(values, limit, self._fields):
            label = (self.tensor_label(leaf) if tensors else None) if is_tensor(leaf) else self._tag_of(leaf)
            if label:
                candidates.append(PossibleSource(label, tuple(getattr(leaf, "shape", ()))))
        holders = [self.tags.get(value) for value in values if self._is_opaque(value)]
        return candidates + [PossibleSource(label, None) for label in holders if label]

    def _tag_of(self, value: Any) -> Label | None:
        """Returns the tag of a number, array or tensor, which counts only while that is not finite."""
        label = self.tags.get(value)
        return label if label and any(leaf is value for leaf in self._bad_leaves(value)) else None

    def _has_untraced(self, running: _CurrentStatement, infinite_only: bool = False) -> bool:
        if running.was_handed_untraced:
            return True
        untraced = (leaf for leaf in self._bad_leaves(running.inputs, 100_000) if self.tags.get(leaf) is None)
        return any(not infinite_only or worst(leaf) != "nan" for leaf in untraced)

    def _is_opaque(self, value: object) -> bool:
        """Whether this is an object of a library, whose methods are not followed."""
        kind = type(value)
        if issubclass(kind, (ModuleType, FunctionType, type)):
            return False
        return any(self._frames.owner_of_class(base) is Owner.LIBRARY for base in kind.__mro__)

    def _operation(self, frame: FrameType, op: str, line: int | None = None) -> Occurrence:
        location = self._frames.locate(frame)
        if line and location.user:  # the frame has moved on from the statement that just ended
            user = location.user._replace(line=line)
            location = Location(user, None, None, (user, *location.stack[1:]))
        return Occurrence(op, location, phase_of(frame, "data"), self._current_update())

    def _bad_leaves(self, value: object, limit: int = _RESULT_ITEMS) -> list[Any]:
        is_read = may_read if self._is_alone else lambda leaf: not is_tensor(leaf)
        return [leaf for leaf in leaves(value, limit, self._fields) if is_read(leaf) and not leaf_is_finite(leaf)]

    def _fields(self, item: object, depth: int) -> list[Any]:
        """Returns the fields to search in an object of the user's own, such as a transition.

        An object that a statement names itself, such as `self`, is not searched, because it holds much that the
        statement never reads.
        """
        if depth < 2 or issubclass(type(item), (int, str, ModuleType, FunctionType, type)):
            return []
        if is_dataclass(type(item)):
            return [attribute(item, name) for name in type(item).__dataclass_fields__]  # type: ignore[attr-defined]
        is_plain = type(item) is SimpleNamespace or self._frames.owner_of_class(type(item)) is Owner.USER
        return list(attributes(item).values()) if is_plain else []
