"""The statement follower, which tells its consumers of each statement that runs on its thread, by `sys.settrace`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from nanbench.evidence.swallowed import note_swallowed
from nanbench.probe.follow.schedule import Window
from nanbench.probe.introspect.frames import stack_of
from nanbench.probe.introspect.variables import can_be_traced, make_the_write_back_harmless, release_locals
from nanbench.probe.source.index import OWN_FOLDER, statement_at
from nanbench.probe.source.statements import Statement


class Consumer:
    """Does something with the statements that the follower sees. An exception of its own never reaches the script."""

    def __init__(self) -> None:
        self.window = Window()
        self.followed: dict[FrameType, Any] = {}
        """What the consumer keeps for each frame whose statements it wants."""
        self.awaited: dict[FrameType, Any] = {}
        """What the consumer keeps for each frame whose return it wants."""

    def stop_following(self, innermost: FrameType | None = None) -> None:
        """Leave this thread's follower. `innermost` must not be the frame whose event is being handled."""
        this_threads_follower().remove(self, innermost)
        self.followed.clear()
        self.awaited.clear()

    def join(self, frame: FrameType) -> None:
        """Called for each frame that is running when following begins, which it may put in `followed`."""

    def on_call(self, frame: FrameType) -> None:
        """Called for every new frame but the probe's, which it may put in `followed` or `awaited`. Keep it quick."""

    def on_statement(self, frame: FrameType, statement: Statement | None) -> None:
        """Called when a followed frame has finished one statement and is about to run this one."""

    def on_exception(self, frame: FrameType, error: BaseException) -> None:
        """Called when the statement of a followed frame has raised."""

    def on_return(self, frame: FrameType, value: object) -> None:
        """Called when a followed or awaited frame returns or yields."""

    def on_error(self, error: Exception) -> None:
        """Called when one of these has raised."""


class Follower:
    """Follows one thread for its consumers. Python's trace function is set for as long as there is any."""

    def __init__(self) -> None:
        self._consumers: tuple[Consumer, ...] = ()
        self._statements: dict[FrameType, Statement | None] = {}
        """The statement that each followed frame is in."""
        self._displaced: Callable[..., Any] | None = None
        self._is_aside = False

    def add(self, consumer: Consumer, displaces: bool = False) -> bool:
        """Returns False if a debugger or the like is tracing this thread, unless the consumer `displaces` it."""
        current = sys.gettrace()
        if current != self._on_call:
            if current is not None and not displaces:
                return False
            self._displaced = current
            sys.settrace(self._on_call)
        if consumer not in self._consumers:
            self._consumers += (consumer,)
        return True

    def step_aside(self) -> None:
        """Let the thread run at its own speed until `come_back`. No frame that begins meanwhile is followed."""
        if sys.gettrace() == self._on_call and self._displaced is None:
            sys.settrace(None)
            self._is_aside = True

    def come_back(self) -> None:
        if self._is_aside and self._consumers and sys.gettrace() is None:
            sys.settrace(self._on_call)
        self._is_aside = False

    def has(self, consumer: Consumer) -> bool:
        return consumer in self._consumers and sys.gettrace() == self._on_call

    def join_running_frames(self, consumer: Consumer) -> None:
        for frame in stack_of(sys._getframe()):
            if frame not in consumer.followed:
                consumer.join(frame)
                if frame in consumer.followed:
                    self._statements[frame] = statement_at(frame)
                    self.attach(frame)

    def attach(self, frame: FrameType) -> None:
        """Send the events of a frame that is running already, and that a consumer has begun to want."""
        frame.f_trace, frame.f_trace_lines = self._on_event, frame in self._statements and can_be_traced(frame)

    def remove(self, consumer: Consumer, innermost: FrameType | None = None) -> None:
        self._consumers = tuple(each for each in self._consumers if each is not consumer)
        if self._consumers:
            return
        if sys.gettrace() == self._on_call:  # or the script has started a debugger since
            sys.settrace(self._displaced)
        self._displaced = None
        self._statements.clear()
        frame: FrameType | None = innermost or sys._getframe()
        while frame is not None:
            if frame.f_trace == self._on_event:
                frame.f_trace, frame.f_trace_lines = None, True
                release_locals(frame)
            frame = frame.f_back

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        if frame.f_code.co_filename.startswith(OWN_FOLDER):  # under the tracer, most calls are
            return None
        is_followed = is_awaited = False
        for consumer in self._consumers:
            try:
                consumer.on_call(frame)
            except Exception:
                note_swallowed()
            is_followed = is_followed or frame in consumer.followed
            is_awaited = is_awaited or frame in consumer.awaited
        if not (is_followed or is_awaited):
            return None
        if is_followed:
            self._statements[frame] = None
        frame.f_trace_lines = is_followed and can_be_traced(frame)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, arg: object) -> Any:
        statement = last = self._statements.get(frame)
        for consumer in self._consumers:
            try:
                if frame not in consumer.followed:
                    if event == "return" and frame in consumer.awaited:
                        consumer.on_return(frame, arg)
                elif event == "line":
                    consumer.window.count_a_line()
                    if (statement := statement_at(frame)) is not last:
                        consumer.on_statement(frame, statement)
                elif event == "return":
                    consumer.on_return(frame, arg)
                else:
                    consumer.on_exception(frame, _with_its_traceback(arg))
            except Exception as error:
                note_swallowed()
                consumer.on_error(error)
            if event == "return":
                consumer.followed.pop(frame, None)
                consumer.awaited.pop(frame, None)
        if event == "return":
            self._statements.pop(frame, None)
            frame.f_trace_lines = True  # a generator may be resumed under a debugger
        elif statement is not last:
            self._statements[frame] = statement
        again = self._on_event
        make_the_write_back_harmless(frame)
        return again


def _with_its_traceback(event: Any) -> BaseException:
    """Returns the exception of a trace event. Python gives it its traceback only when it is caught."""
    error: BaseException = event[1]
    return error.with_traceback(event[2])


_threads = threading.local()


def this_threads_follower() -> Follower:
    if not hasattr(_threads, "follower"):
        _threads.follower = Follower()
    follower: Follower = _threads.follower
    return follower
