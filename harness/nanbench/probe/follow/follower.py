"""Sharing a thread's one `sys.settrace` function among the parts of the probe that follow its statements."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from enum import IntEnum
from types import FrameType
from typing import Any, Protocol

from nanbench.probe.introspect.variables import can_be_traced, make_the_write_back_harmless, release_locals


class Interest(IntEnum):
    NONE = 0
    RETURN = 1
    LINES = 2
    """And the return."""


class Follower(Protocol):
    def on_call(self, frame: FrameType) -> Interest:
        """Returns which of the new frame's events it wants."""

    def on_event(self, frame: FrameType, event: str, arg: object) -> None:
        """Hears the events of every frame that any follower wants."""


class LineEvents:
    """One thread's followers. Python's trace function is set while there is any."""

    def __init__(self) -> None:
        self._followers: tuple[Follower, ...] = ()
        self._displaced: Callable[..., Any] | None = None

    def add(self, follower: Follower, displaces: bool = False) -> bool:
        """Returns False if a debugger or the like is tracing this thread, unless the follower `displaces` it."""
        current = sys.gettrace()
        if current != self._on_call:
            if current is not None and not displaces:
                return False
            self._displaced = current
            sys.settrace(self._on_call)
        if follower not in self._followers:
            self._followers += (follower,)
        return True

    def has(self, follower: Follower) -> bool:
        return follower in self._followers and sys.gettrace() == self._on_call

    def attach(self, frame: FrameType, interest: Interest) -> None:
        """Send the events of a frame that is running already."""
        has_lines = frame.f_trace == self._on_event and frame.f_trace_lines
        frame.f_trace, frame.f_trace_lines = self._on_event, _lines_if(has_lines or interest is Interest.LINES, frame)

    def remove(self, follower: Follower, innermost: FrameType | None) -> None:
        """Stop sending events. `innermost` must not be the frame whose event is being handled."""
        self._followers = tuple(each for each in self._followers if each is not follower)
        if self._followers:
            return
        if sys.gettrace() == self._on_call:  # or the script has started a debugger since
            sys.settrace(self._displaced)
        self._displaced = None
        while innermost is not None:
            if innermost.f_trace == self._on_event:
                innermost.f_trace, innermost.f_trace_lines = None, True
                release_locals(innermost)
            innermost = innermost.f_back

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        on_event = None
        try:
            for follower in self._followers:
                if interest := follower.on_call(frame):
                    has_lines = on_event is not None and frame.f_trace_lines
                    frame.f_trace_lines = _lines_if(has_lines or interest is Interest.LINES, frame)
                    on_event = self._on_event
        except Exception:  # it would be raised in the script's own call, so the frame goes unfollowed
            pass
        return on_event

    def _on_event(self, frame: FrameType, event: str, arg: object) -> Any:
        for follower in self._followers:
            follower.on_event(frame, event, arg)
        if event == "return":  # a generator may be resumed under a debugger
            frame.f_trace_lines = True
        again = self._on_event
        make_the_write_back_harmless(frame)
        return again


def _lines_if(are_wanted: bool, frame: FrameType) -> bool:
    return are_wanted and can_be_traced(frame)


_threads = threading.local()


def of_this_thread() -> LineEvents:
    events: LineEvents = _threads.__dict__.setdefault("events", LineEvents())
    return events
