"""`Meter`, which takes samples of a run by following its statements for an update or so."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from threading import get_ident
from types import CodeType, FrameType
from typing import Literal

from nanbench.evidence.flow import Flow, Line
from nanbench.evidence.swallowed import Swallow
from nanbench.probe.follow import at_the_harm
from nanbench.probe.follow.at_the_harm import refusal_in
from nanbench.probe.follow.follower import Consumer, this_threads_follower
from nanbench.probe.follow.graph import Graph, OnReading
from nanbench.probe.follow.in_the_source import statements_with_float16
from nanbench.probe.follow.magnitudes import Reader
from nanbench.probe.follow.schedule import Window
from nanbench.probe.follow.statement_runs import StatementRun
from nanbench.probe.introspect.frames import Frames, Owner, stack_of
from nanbench.probe.introspect.variables import release_locals
from nanbench.probe.source.index import file_of, statement_at
from nanbench.probe.source.statements import Statement, Term

Depth = Literal["quick", "thorough", "whole"]
"""Which of a statement's runs are measured: the first, pairs at ever wider intervals, or all."""
_MOST_ITEMS: dict[Depth, int] = {"quick": 2, "thorough": 32, "whole": 32}
_SECONDS_FOR_AN_EVENT = 1.5e-6
_COST_OF_A_FIND = 100_000
"""The charge against the events left for listening, each time that new code starts a sample."""
_MOST_ERRORS, _MOST_FUNCTIONS = 64, 20_000
_NUMERIC_NAMES = frozenset(
    """exp expm1 cosh sinh log2 log10 rsqrt reciprocal atanh arctanh square std var norm vector_norm layer_norm backward
    softmax sqrt pow Normal Categorical log_prob mse_loss smooth_l1_loss nan_to_num nan_to_num_ argmax
    argmin""".split()  # noqa: SIM905
)
"""A library's function that has none of these names is not worth following."""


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
        self._depth: Depth = "quick"
        self._is_listening = False
        self._listening_left = self._errors = 0
        self._reading_seconds = 0.0
        self.counts_calls = True
        """Whether calls use up a sample's events. Their number can vary from run to run, unlike that of statements."""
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
        """Start a new flow, so that a failure from which the run has recovered is not blamed for a later one."""
        earlier, self._graph = self._graph, Graph(self._frames)
        self._graph.sample = earlier.sample
        self.flow.optimizers, self.flow.with_float16 = list(earlier.flow.optimizers), earlier.flow.with_float16
        self.flow.has_float16_weights = earlier.flow.has_float16_weights

    def line_of(self, frame: FrameType, statement: Statement) -> Line:
        return self._graph.line(file_of(frame), frame.f_code.co_name, statement)

    def note_optimizer(self) -> Line | None:
        """Note and return the user's line that is making an optimizer."""
        frame = next((f for f in stack_of(sys._getframe()) if self._frames.is_users(file_of(f))), None)
        statement = statement_at(frame) if frame else None
        line = self.line_of(frame, statement) if frame and statement else None
        self.put_last(line)
        return line

    def note_set_up(self) -> None:
        with Swallow():  # the root cause can do without it
            self._graph.note_set_up()

    def note_float16_weights(self) -> None:
        if not self.flow.has_float16_weights:
            self.flow.has_float16_weights = True
            self.flow.with_float16 = [
                self._graph.line(file, "", each) for file, each in statements_with_float16(self._frames)
            ]

    def put_last(self, optimizer: Line | None) -> None:
        if optimizer:
            self.flow.optimizers = [*(each for each in self.flow.optimizers if each is not optimizer), optimizer]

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
            shown = [each for each in stack if self._frames.owner(file_of(each[0])) in (Owner.USER, Owner.LIBRARY)]
            at_the_harm.measure(self._graph, self._reader, shown, self._follows)
            self.flow.refusal = refusal_in([frame for frame, _ in stack])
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

    def _follows(self, frame: FrameType) -> bool:
        code = frame.f_code
        if id(code) not in self._known:  # by its id, since hashing code is slow
            owner, name = self._frames.owner(file_of(frame)), code.co_name
            is_numeric = owner is Owner.LIBRARY and not _NUMERIC_NAMES.isdisjoint(code.co_names)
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
        if self.counts_calls:
            window.spent += 1
        if window.spent > window.events or self._ident != get_ident():
            self._end_at(frame)
            return
        if caller := self.followed.get(frame.f_back):  # type: ignore[arg-type]
            with Swallow():
                if call := caller.call_of(frame):
                    self.awaited[frame] = caller, call
        known = self._known.get(id(frame.f_code))
        if known[0] if known else self._follows(frame):
            self._graph.forget_arguments(frame)
            self.followed[frame] = None
            if awaited := self.awaited.get(frame):
                awaited[0].pass_arguments(awaited[1], frame)

    def on_statement(self, frame: FrameType, statement: Statement | None) -> None:
        finished, self.followed[frame] = self.followed[frame], None
        if finished:
            self._timed(self._finish, finished)
        if statement is None or not statement.expressions:
            return
        count = self._runs.get(statement, 0)
        if self._is_listening:
            if count:
                return
            self._start("thorough", is_new=True)
            self._listening_left -= _COST_OF_A_FIND
            self.window.events = max(self.window.events, _COST_OF_A_FIND)
        self._runs[statement] = count + 1
        if not count or self._depth == "whole" or (self._depth == "thorough" and _is_near_a_power_of_two(count)):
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
        if run.has_sent_a_bad_value:
            self.on_send()

    def _hand_back(self, run: StatementRun, frame: FrameType, value: object) -> None:
        caller = next((f for f in stack_of(frame.f_back) if self._frames.owner(file_of(f)) is not Owner.PLUMBING), None)
        is_handed_over = caller is not None and self._frames.owner(file_of(caller)) is Owner.LIBRARY
        returned = run.give_back(value, is_handed_over)
        if outer := next((self.followed[f] for f in stack_of(frame.f_back) if f in self.followed), None):
            outer.returned = list(dict.fromkeys([*outer.returned, *returned]))

    def _timed(self, measure: Callable[..., None], *args: object) -> None:
        began = time.perf_counter()
        with self._paused():
            measure(*args)
        self._reading_seconds += time.perf_counter() - began

    def _end_at(self, frame: FrameType) -> None:
        if self._ident == get_ident():
            self.end(frame.f_back)
        else:  # another thread has ended the sample
            this_threads_follower().remove(self, frame.f_back)


def _is_near_a_power_of_two(count: int) -> bool:
    """Two runs in a row are needed to see a value carried from one to the next."""
    return not count & (count - 1) or not count & (count + 1)
