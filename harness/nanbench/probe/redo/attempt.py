"""Running one stretch of code again under the tracer, with its steps held, until it fails or ends."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import dropwhile
from types import FrameType
from typing import Any

import torch

from nanbench.evidence.origin import Origin
from nanbench.probe.follow.follower import Consumer, this_threads_follower
from nanbench.probe.hooks import torch_private
from nanbench.probe.introspect.crashes import chain_of
from nanbench.probe.introspect.frames import as_if_called_from
from nanbench.probe.introspect.load import unloaded_time
from nanbench.probe.introspect.parameters import leaves_of, nodes_of, parameters_of, state_of
from nanbench.probe.introspect.values import leaf_is_finite, nonfinite_leaves
from nanbench.probe.introspect.variables import peek
from nanbench.probe.redo.failure import Failure, FailureKind, Likeness
from nanbench.probe.redo.stretches import Stretch
from nanbench.probe.source.guards import bounded_by, checked_by
from nanbench.probe.source.index import file_of
from nanbench.probe.source.statements import Statement
from nanbench.probe.trace.tracer import Tracer

_MOST_ERRORS = 20
_SECONDS_BETWEEN_TRIES = 0.1


class _Over(BaseException):
    """Ends an attempt. It is no Exception, so that the script's own handlers let it through."""


class Attempt(Consumer):
    """Hears torch's events while a stretch runs, and ends it at the first failure of the real one's kind.

    A guard's check and an error that the script catches give no such event, so for those it follows statements.
    """

    def __init__(self, real: Failure, tracer: Tracer, parameters: list[torch.Tensor]) -> None:
        super().__init__()
        self._real, self._tracer, self._parameters = real, tracer, parameters
        self._thread, self._errors = threading.get_ident(), 0
        self._first_node = torch_private.next_sequence_number()
        self._given: dict[str, Any] = {}
        self.likeness = Likeness.DIFFERENT
        """How like the real failure the one that the stretch met was."""
        self.origin: Origin | None = None
        self._rewritten: Origin | None = None

    def run(self, stretch: Stretch, seconds: float) -> None:
        self._given = dict(stretch.place.variables)
        callers = list(dropwhile(lambda place: place is not stretch.place, self._real.places))[1:]
        with as_if_called_from(sys._getframe(), [c.site for c in callers], any(c.is_in_env for c in callers)):
            self._tracer.start("thorough")
            if self._real.kind == "check" or self._real.is_caught:
                this_threads_follower().add(self)
            try:
                with contextlib.suppress(_Over, OutOfTime):
                    self._run_traced(stretch, seconds)
            finally:
                self.stop_following()
                self._tracer.stop()

    def _run_traced(self, stretch: Stretch, seconds: float) -> None:
        being_handled = sys.exc_info()[1]
        try:
            with time_limit(seconds), torch.enable_grad():
                stretch.run(self._on_error_elsewhere)
        except (Exception, SystemExit) as error:
            # Python chains new exceptions to one that is being handled, and that may be the real failure.
            for each in chain_of(error):
                if each.__context__ is being_handled:
                    each.__context__ = None
            self._fail_if_numerical(error)

    def _fail_if_numerical(self, error: BaseException) -> None:
        with self._tracer.paused():
            if failure := Failure.of_error(error, self._tracer.frames):
                self._fail(failure, self._tracer.origin_of_error(error))

    def on_call(self, frame: FrameType) -> None:
        if any(place.key == (file_of(frame), frame.f_code.co_name) for place in self._real.places):
            self.followed[frame] = None

    def on_statement(self, frame: FrameType, statement: Statement | None) -> None:
        real = self._real.places[0]
        if self._real.kind == "check" and statement and (file_of(frame), statement.line) == (real.file, real.line):
            with self._tracer.paused():
                for nodes in (checked_by(statement), bounded_by(statement), statement.reads):
                    if values := nonfinite_leaves([peek(node, frame) for node in nodes]):
                        self._fail(Failure.of_check(frame, self._tracer.frames), self._tracer.origin_of(values))

    def on_exception(self, frame: FrameType, error: BaseException) -> None:
        if self._real.is_caught:
            self._fail_if_numerical(error)

    def before_backward(self, losses: list[torch.Tensor]) -> None:
        self._hold_other_threads()
        self._rewritten = None
        with self._tracer.paused():
            self._tracer.before_backward(losses)
            if self._real.kind == "backward":
                self._prepare_for_a_freed_graph(losses)

    def on_gradient_hook(self, given: torch.Tensor) -> None:
        self._rewritten = self._rewritten or self._tracer.origin_of([given])

    def after_backward(self, losses: list[torch.Tensor]) -> None:
        self._check_gradients("backward", self._parameters or leaves_of(losses), losses)

    def before_step(self, optimizer: Any) -> None:
        self._hold_other_threads()
        self._check_gradients("before_step", parameters_of(optimizer), ())
        if self._real.kind != "step":  # an optimizer passes over parameters that have no gradient
            drop_gradients(parameters_of(optimizer))

    def after_step(self, optimizer: Any) -> None:
        with self._tracer.paused():
            tensors = [*parameters_of(optimizer), *state_of(optimizer)] if self._real.kind == "step" else []
            if not all(map(leaf_is_finite, tensors)):
                self._fail(Failure.here("step", self._tracer.frames), self._tracer.origin_of(tensors))

    def adopt(self, optimizer: Any) -> None:
        pass

    def after_clip(self) -> None:
        pass

    def on_scaler_skip(self, optimizer: Any) -> None:
        pass

    def before_engine_step(self) -> None:
        pass

    def after_engine_step(self, skipped: Any, has_a_scaler: bool) -> None:
        pass

    def _check_gradients(
        self, kind: FailureKind, parameters: list[torch.Tensor], losses: Sequence[torch.Tensor]
    ) -> None:
        with self._tracer.paused():
            spoiled = [p for p in parameters if p.grad is not None and not leaf_is_finite(_dense(p.grad))]
            if (spoiled or self._rewritten) and self._real.kind == kind:
                origin = self._tracer.origin_of([_dense(p.grad) for p in spoiled]) or self._rewritten
                self._fail(Failure.here(kind, self._tracer.frames, spoiled, losses), origin)

    def _fail(self, failure: Failure, origin: Origin | None) -> None:
        self.likeness, self.origin = self._real.likeness(failure, self._given), origin
        raise _Over

    def _prepare_for_a_freed_graph(self, losses: list[torch.Tensor]) -> None:
        """Note the bad values that get as far as the loss, or as the part of the graph that the real run built.

        backward() raises when it comes to that part, whose saved tensors the real one has freed.
        """
        failure = replace(Failure.here("backward", self._tracer.frames, (), losses), spoiled=self._real.spoiled)
        likeness = self._real.likeness(failure, self._given)

        def note(values: Sequence[Any], *_: object) -> None:
            origin = None if self.origin else self._tracer.origin_of(values)
            if origin and likeness >= (Likeness.IDENTICAL if origin.is_birth else Likeness.ALIKE):
                self.likeness, self.origin = Likeness.PARTIAL, origin

        note(losses)
        for node in nodes_of(losses):
            earlier = (edge for edge, _ in node.next_functions if edge is not None)
            if any(torch_private.sequence_number_of(edge) < self._first_node for edge in earlier):
                node.register_hook(note)

    def _on_error_elsewhere(self, error: Exception) -> None:
        self._errors += 1
        if self._errors > _MOST_ERRORS:  # a loop may be waiting for what keeps failing
            raise _Over

    def _hold_other_threads(self) -> None:
        if threading.get_ident() != self._thread:
            threading.Event().wait()


def drop_gradients(parameters: list[torch.Tensor]) -> None:
    for parameter in parameters:
        parameter.grad = None


def _dense(gradient: Any) -> Any:
    return gradient.coalesce().values() if gradient.is_sparse else gradient


class OutOfTime(BaseException):
    """Ends an attempt that has run too long. It is no Exception, so that the script's handlers let it through."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `OutOfTime` in this thread when the time is up, and again and again if that is caught.

    Time that the thread spends waiting for a core does not count. In the main thread a signal does the raising, which
    also ends a sleep or a wait for a lock. Nothing interrupts a call into C that never returns, so the runner has a
    limit of its own, after which it kills the process.
    """
    is_over, thread = threading.Event(), threading.get_ident()
    native_id = threading.get_native_id()
    deadline = unloaded_time(native_id) + seconds

    def on_alarm(*_: object) -> None:
        if not is_over.is_set() and unloaded_time(native_id) >= deadline:
            raise OutOfTime

    def interrupt() -> None:
        pause = seconds
        while not is_over.wait(pause):
            if unloaded_time(native_id) >= deadline and not is_over.is_set():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(OutOfTime))
            pause = _SECONDS_BETWEEN_TRIES

    is_main = threading.current_thread() is threading.main_thread()
    if is_main:
        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, seconds, _SECONDS_BETWEEN_TRIES)
    else:
        threading.Thread(target=interrupt, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
        if is_main:
            signal.setitimer(signal.ITIMER_REAL, 0)
