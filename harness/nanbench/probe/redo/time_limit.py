"""Interrupting code that runs for too long."""

from __future__ import annotations

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nanbench.probe.introspect.load import unloaded_time

_SECONDS_BETWEEN_TRIES = 0.1


class OutOfTime(BaseException):
    """It is no Exception, so that the script's own handlers let it through."""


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
