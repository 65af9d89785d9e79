"""Hearing of exceptions that end a thread, which leave no mark on the process's exit code."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any

from nanbench.probe.introspect.patching import intercept


def listen(
    undo: ExitStack, on_death: Callable[[BaseException], None], on_failed_task: Callable[[BaseException], None]
) -> None:
    """Tell the listeners of a thread's or an executor task's exception, which is then handled as usual."""
    ours = None

    def tell(listener: Callable[[BaseException], None], error: BaseException | None) -> None:
        with suppress(Exception):  # nobody could catch it here, and the usual handling must go on
            if error is not None:
                listener(error)

    def excepthook(original: Callable[[Any], None], arguments: Any) -> None:
        tell(on_death, arguments.exc_value)
        original(arguments)

    def wrap_excepthook() -> None:
        nonlocal ours
        if threading.excepthook is not ours:
            intercept(undo, threading, "excepthook", excepthook)
            ours = threading.excepthook

    def start(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        wrap_excepthook()  # the script may have set one of its own since
        original(*args, **kwargs)

    def set_exception(original: Callable[..., None], future: Future[Any], exception: BaseException | None) -> None:
        tell(on_failed_task, exception)
        original(future, exception)

    wrap_excepthook()
    intercept(undo, threading.Thread, "start", start)
    intercept(undo, Future, "set_exception", set_exception)
