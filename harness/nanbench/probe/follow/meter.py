"""`Meter`, which takes samples of a run by following its statements for an update or so."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from itertools import takewhile
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, Literal

from nanbench.evidence.flow import NARROW_TYPES, Flow, Line, MeasuredOptimizer
from nanbench.evidence.swallowed import Swallow
from nanbench.probe.follow import at_the_harm
from nanbench.probe.follow.at_the_harm import refusal_in
from nanbench.probe.follow.definitions import Definitions
from nanbench.probe.follow.follower import Consumer, this_threads_follower
from nanbench.probe.follow.graph import Graph, OnReading
from nanbench.probe.follow.magnitudes import Reader
from nanbench.probe.follow.schedule import Window
from nanbench.probe.follow.statement_runs import StatementRun
from nanbench.probe.hooks import torch_private
from nanbench.probe.introspect.callees import NUMERIC_PACKAGES, resolve
from nanbench.probe.introspect.frames import Frames, Owner, stack_of
from nanbench.probe.introspect.variables import receiver_of, release_locals
from nanbench.probe.source.index import file_of, statement_at
from nanbench.probe.source.plan import Term
from nanbench.probe.source.statements import Statement

Depth = Literal["quick", "thorough", "whole"]
"""Which of a statement's runs are measured: the first, pairs at ever wider intervals, or all with floats."""
_MOST_ITEMS: dict[Depth, int] = {"quick": 2, "thorough": 32, "whole": 32}
_SECONDS_FOR_AN_EVENT = 1.5e-6
_COST_OF_A_FIND = 100_000
"""The charge against the events left for listening, each time that new code starts a sample."""
_EVENTS_AT_LENGTH, _EVENTS_IN_BRIEF = 300_000, 20_000
_MOST_ERRORS, _MOST_FUNCTIONS = 64, 20_000
_NUMERIC_NAMES = frozenset(
    """exp expm1 cosh sinh log2 log10 rsqrt reciprocal atanh arctanh square std var norm vector_norm layer_norm backward
    softmax sqrt pow power Normal Categorical log_prob mse_loss smooth_l1_loss nan_to_num nan_to_num_ argmax
    argmin""".split()  # noqa: SIM905
)
"""A library's function that has none of these names is followed only if it is given an abnormal value."""
_OPTIMIZER_SETTINGS = ("lr", "eps")


class Meter(Consumer):
    """Measures the values that statements read and write, on one thread, between `begin` and `end`.

    It follows the user's code, and those functions of libraries that do arithmetic. It only reads variables, and
    adds no torch mode or hook, so the run keeps every bit. A value that cannot be read is left out. Between samples
    it can listen for code that the last one did not see, such as the next rollout, and begin another there.
    """

    followed: dict[FrameType, StatementRun | None]
    awaited: dict[FrameType, tuple[StatementRun, Term]]

    def __init__(
        self,
        frames: Frames,
        current_update: Callable[[], int],
        paused: Callable[[], contextlib.AbstractContextManager[None]],
        only: Callable[[FrameType], bool] | None = None,
        on_reading: OnReading | None = None,
        only_lines: Callable[[Line], bool] | None = None,
    ) -> None:
        """A meter follows only the functions that `only` picks, and measures only the lines that `only_lines` does."""
        super().__init__()
        self._only, self._only_lines = only, only_lines
        self._frames, self._current_update, self._paused = frames, current_update, paused
        self._graph, self._reader = Graph(frames, on_reading), Reader(0)
        self._thread: threading.Thread | None = None
        self._ident: int | None = None
        self._known: dict[int, tuple[bool, CodeType]] = {}
        self._runs: dict[Statement, int] = {}
        self._with_floats: set[Statement] = set()
        self._depth: Depth = "quick"
        self._is_listening = False
        self._listening_left = self._errors = 0
        self._reading_seconds = 0.0
        self.counts_calls = True
        """Whether calls use up a sample's events. Their number can vary from run to run, unlike that of statements."""
        self.definitions: Definitions | None = None
        """The places where the user's settings may be, if the process is a script of theirs."""
        self.on_send: Callable[[], None] = lambda: None
        """Called when a non-finite value has been given to a file or another process."""

    @property
    def flow(self) -> Flow:
        return self._graph.flow

    @property
    def sample(self) -> int:
        """The number of the latest sample."""
        return self._graph.sample

    @property
    def is_on(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    @property
    def is_sampling(self) -> bool:
        return self.is_on and not self._is_listening

    @property
    def is_elsewhere(self) -> bool:
        """Whether the meter is following another thread."""
        return self.is_on and self._thread is not threading.current_thread()

    @property
    def seconds(self) -> float:
        """About what the latest sample has cost, without what is done only once, such as parsing."""
        return self._reading_seconds + self.window.spent * _SECONDS_FOR_AN_EVENT

    def begin(self, depth: Depth, most_events: int = sys.maxsize, is_new: bool = True) -> bool:
        """Begin a sample on this thread, or go on with the last. Returns False if it cannot be followed."""
        if self.is_elsewhere or self._errors >= _MOST_ERRORS:
            return False
        self._stop_listening()
        self._thread, self._ident, self.window = threading.current_thread(), get_ident(), Window(most_events)
        if not this_threads_follower().add(self):
            self._thread = self._ident = None
            return False
        self._start(depth, is_new)
        this_threads_follower().join_running_frames(self)
        return True

    def follow_the_set_up(self, is_at_length: bool) -> None:
        """Follow the user's code at length, as from its start, or briefly, as from where it has opened a file."""
        events = _EVENTS_AT_LENGTH if is_at_length else _EVENTS_IN_BRIEF
        if self.is_sampling and not self.window.is_over:
            self.window.events = max(self.window.events, self.window.spent + events)
        else:
            self.begin("thorough", events, is_new=bool(self.sample))

    def end_sample(self, events_to_listen: int) -> bool:
        """End the sample. For that many events, a statement that it did not see will begin a thorough one.

        A listening that is not used up goes on instead. Returns whether a new one has begun.
        """
        is_new = self._listening_left <= 0 < events_to_listen
        if is_new:
            self._listening_left = events_to_listen
        if self.is_on and self._listening_left > 0:
            self._is_listening, self.window = True, Window(self._listening_left)
        else:
            self.end()
        return is_new

    def cancel_listening(self) -> None:
        """Drop what is left of a listening that would go on after this sample."""
        self._listening_left = 0

    def end(self, innermost: FrameType | None = None) -> None:
        self._stop_listening()
        if self._thread is threading.current_thread():
            self.stop_following(innermost)
        self._thread = self._ident = None

    def forget(self) -> None:
        """Forget all but the set-up, so that a failure that the run has got over is not blamed for a later one."""
        self._graph.forget()

    def line_of(self, frame: FrameType, statement: Statement) -> Line:
        resolve(statement, frame)
        return self._graph.line(file_of(frame), frame.f_code.co_name, statement)

    def note_optimizer(self, optimizer: Any, dtypes: set[str]) -> MeasuredOptimizer | None:
        """Measure the settings of an optimizer that is being made, as arguments of the user's running statement."""
        stack = [each for each in stack_of(sys._getframe()) if self._owner(each) in (Owner.USER, Owner.LIBRARY)]
        outside = [each for each in stack if receiver_of(each) is not optimizer]  # its class may be the user's own
        frame = next((each for each in outside if self._owner(each) is Owner.USER), None)
        for each in stack:
            release_locals(each)
        if not (frame and (statement := statement_at(frame))):
            return None
        if not (run := self.followed.get(frame)):
            run = StatementRun(self._graph, Reader(0), frame, statement)
            run.read(run.plan.reads)
        dtype = next((each for each in NARROW_TYPES if each in dtypes), "")
        measured = MeasuredOptimizer(run.line, type(optimizer).__name__, frame is outside[0], dtype=dtype)
        group = optimizer.param_groups[0] if optimizer.param_groups else {}
        for name in _OPTIMIZER_SETTINGS:
            if (
                isinstance(value := group.get(name), (int, float))
                and (index := run.give(name, float(value), measured.is_direct)) is not None
            ):
                measured.settings[name] = index
        release_locals(frame)
        self.put_last(measured)
        return measured

    def note_rate(self, optimizer: MeasuredOptimizer, rate: object) -> None:
        """Measure an optimizer's learning rate again, since a schedule may have changed it."""
        if "lr" in optimizer.settings and isinstance(rate, float):
            self._graph.record_again(optimizer.settings["lr"], self._reader.parts(rate)[0][1])

    def note_definitions(self) -> None:
        with Swallow():  # the root cause can do without them
            self.flow.definitions = self.definitions.of(self.flow) if self.definitions else []

    def follow_too(self, frame: FrameType) -> None:
        """Follow a library's function from now on, whatever it seemed to do."""
        if self._is_a_followed_library(frame) and not self._only:
            self._known[id(frame.f_code)] = True, frame.f_code

    def put_last(self, optimizer: MeasuredOptimizer | None) -> None:
        if optimizer:
            others = (each for each in self.flow.optimizers if each.settings != optimizer.settings)
            self.flow.optimizers = [*others, optimizer]

    def note_gradient_norm(self, norm: float) -> None:
        self._graph.record_gradient_norm(norm)

    def note_jump(self) -> None:
        """Keep the flow as it is when the gradients have jumped, since the step will hide what made them."""
        if not self.flow.at_a_jump and not self.is_elsewhere:
            self.read_stack()
            self.flow.at_a_jump = self.flow.copy()

    def read_stack(self, stack: Sequence[tuple[FrameType, int]] = ()) -> None:
        """Measure what these frames hold, or else the running ones. They are given innermost first, with lines."""
        stack = stack or [(frame, frame.f_lineno) for frame in stack_of(sys._getframe())]
        self._start("thorough", is_new=True)
        self._graph.update = self._current_update()
        self._graph.is_at_the_harm = True
        with self._paused(), Swallow():  # what has been measured so far is still of use
            shown = [each for each in stack if self._owner(each[0]) in (Owner.USER, Owner.LIBRARY)]
            at_the_harm.measure(self._graph, self._reader, shown, self._follows)
            self.flow.refusal = refusal_in([frame for frame, _ in stack], self._reader)
        self._graph.is_at_the_harm = False
        for frame, _ in stack:
            release_locals(frame)

    def _start(self, depth: Depth, is_new: bool) -> None:
        if is_new:
            self._graph.sample += 1
        self._depth, self._reader, self._runs = depth, Reader(_MOST_ITEMS[depth]), {}
        self._stop_listening()
        self.window.spent, self._reading_seconds = 0, 0.0

    def _stop_listening(self) -> None:
        if self._is_listening:
            self._listening_left -= self.window.spent
        self._is_listening = False

    # Following.

    def _owner(self, frame: FrameType) -> Owner:
        return self._frames.owner(file_of(frame))

    def _is_a_followed_library(self, frame: FrameType) -> bool:
        """Whether the frame is a library's, other than one whose functions count as single operations."""
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return package not in NUMERIC_PACKAGES and self._owner(frame) is Owner.LIBRARY

    def _follows(self, frame: FrameType) -> bool:
        code = frame.f_code
        if id(code) not in self._known:  # by its id, since hashing code is slow
            owner, name = self._owner(frame), code.co_name
            is_numeric = self._is_a_followed_library(frame) and not _NUMERIC_NAMES.isdisjoint(code.co_names)
            is_named = not name.startswith("<") or (name == "<module>" and owner is Owner.USER)
            if len(self._known) >= _MOST_FUNCTIONS:
                self._known.clear()
            is_wanted = self._only(frame) if self._only else is_named and (owner is Owner.USER or is_numeric)
            self._known[id(code)] = is_wanted, code
        return self._known[id(code)][0]

    def join(self, frame: FrameType) -> None:
        if self._follows(frame):
            self.followed[frame] = None
            if self._depth != "quick" and (statement := statement_at(frame)):  # it may be the one that numpy warns of
                with Swallow():
                    self._read(frame, statement)

    def on_call(self, frame: FrameType) -> None:
        window = self.window
        if self.counts_calls or not self._graph.sample:
            window.spent += 1
        if window.spent > window.events or self._ident != get_ident():
            self._end_at(frame)
            return
        if caller := self.followed.get(frame.f_back):  # type: ignore[arg-type]
            with Swallow():
                if call := caller.call_of(frame):
                    self.awaited[frame] = caller, call
        code = frame.f_code
        if code.co_name == "__init__" and not self._only and self._is_a_followed_library(frame):
            self._note_construction(frame)
        known = self._known.get(id(code))
        is_followed = known[0] if known else self._follows(frame)
        if not self._graph.sample:  # the set-up has much to do in libraries, and none of it is training
            is_followed = is_followed and (self._depth == "whole" or self._owner(frame) is Owner.USER)
        if is_followed or (caller and self._is_given_an_abnormal_value(frame, caller)):
            self._graph.forget_arguments(frame)
            self.followed[frame] = None
            if awaited := self.awaited.get(frame) or (code.co_name == "forward" and self._module_call_of(frame)):
                awaited[0].pass_arguments(awaited[1], frame)

    def _is_given_an_abnormal_value(self, frame: FrameType, caller: StatementRun) -> bool:
        is_wanted = self._depth != "quick" and self.sample > 0 and not self._only and frame in self.awaited
        is_wanted = is_wanted and frame.f_code.co_name != "__init__"  # its arguments are tied to its own object
        return is_wanted and self._is_a_followed_library(frame) and caller.has_an_abnormal_input

    def _module_call_of(self, forward: FrameType) -> tuple[StatementRun, Term] | None:
        entries = takewhile(lambda each: each.f_code.co_name in torch_private.MODULE_ENTRIES, stack_of(forward.f_back))
        return next((self.awaited[each] for each in entries if each in self.awaited), None)

    def _note_construction(self, constructor: FrameType) -> None:
        """Remember which of the user's statements is making a library's object, and what it gives the library."""
        callers = (each for each in stack_of(constructor.f_back) if self._owner(each) in (Owner.USER, Owner.LIBRARY))
        for depth, frame in enumerate(callers):
            if self._owner(frame) is Owner.USER:
                if run := self.followed.get(frame):
                    self._graph.note_made(receiver_of(constructor), run.making)
                    if not depth:
                        self._timed(run.give_to_a_library, constructor)
                return

    def on_statement(self, frame: FrameType, statement: Statement | None) -> None:
        finished, self.followed[frame] = self.followed[frame], None
        if finished:
            self._timed(self._finish, finished)
        if statement is None or not (statement.expressions or statement.is_a_return):
            return
        count = self._runs.get(statement, 0)
        if self._is_listening:
            if count:
                return
            self._start("thorough", is_new=True)
            self._listening_left -= _COST_OF_A_FIND
            self.window.events = max(self.window.events, _COST_OF_A_FIND)
        self._runs[statement] = count + 1
        is_always_read = self._depth == "whole" and (self._only or statement in self._with_floats)
        if not count or is_always_read or (self._depth != "quick" and _is_near_a_power_of_two(count)):
            self._read(frame, statement)

    def on_exception(self, frame: FrameType, error: BaseException) -> None:
        self.followed[frame] = None  # the statement writes nothing

    def on_return(self, frame: FrameType, value: object) -> None:
        if run := self.followed.get(frame):
            self._timed(self._finish, run)
            self._timed(self._hand_back, run, frame, value)
        if awaited := self.awaited.get(frame):
            self._timed(awaited[0].receive, awaited[1], frame, value)

    def on_error(self, error: Exception) -> None:
        """Give up after many values that cannot be read, as under vmap()."""
        self._errors += 1
        if self._errors >= _MOST_ERRORS:
            self.window.close()

    def _read(self, frame: FrameType, statement: Statement) -> None:
        if self._only_lines and not self._only_lines(self.line_of(frame, statement)):
            return
        self._graph.update = self._current_update()
        self.followed[frame] = run = StatementRun(self._graph, self._reader, frame, statement)
        self._timed(run.read, run.plan.reads)

    def _finish(self, run: StatementRun) -> None:
        run.write(run.plan.targets)
        if run.has_floats or run.plan.returned:
            self._with_floats.add(run.statement)
        if run.has_sent_a_bad_value:
            self.on_send()

    def _hand_back(self, run: StatementRun, frame: FrameType, value: object) -> None:
        caller = next((f for f in stack_of(frame.f_back) if self._owner(f) is not Owner.PLUMBING), None)
        is_handed_over = caller is not None and self._owner(caller) is Owner.LIBRARY
        awaited = self.awaited.get(frame)
        is_used = bool(awaited and frame.f_code.co_name != "__init__" and awaited[0].takes_the_result_of(awaited[1]))
        returned = run.give_back(value, is_handed_over, is_used)
        if outer := next((self.followed[f] for f in stack_of(frame.f_back) if f in self.followed), None):
            outer.returned = list(dict.fromkeys([*outer.returned, *returned]))

    def _timed(self, measure: Callable[..., None], *args: object) -> None:
        began = time.perf_counter()
        with self._paused():
            measure(*args)
        seconds = time.perf_counter() - began
        self._reading_seconds += seconds
        if self.counts_calls and not self._graph.sample:  # a set-up's tables can take long to read
            self.window.spent += int(seconds / _SECONDS_FOR_AN_EVENT)

    def _end_at(self, frame: FrameType) -> None:
        if self._ident == get_ident():
            self.end(frame.f_back)
        else:  # another thread has ended the sample
            this_threads_follower().remove(self, frame.f_back)


def _is_near_a_power_of_two(count: int) -> bool:
    """Two runs in a row are needed to see a value carried from one to the next."""
    return not count & (count - 1) or not count & (count + 1)
