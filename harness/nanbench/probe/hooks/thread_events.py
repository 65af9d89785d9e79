"""Hearing of exceptions in threads and in pools' tasks, which leave no mark on the process's exit code."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary, ref

from nanbench.evidence.swallowed import Swallow
from nanbench.probe.hooks.patching import intercept


def listen_to_threads(undo: ExitStack, listener: Callable[[BaseException], None]) -> None:
    """Call the listener with each exception that ends a thread, once that has been handled as usual."""
    ours = None

    def excepthook(original: Callable[[Any], None], arguments: Any) -> None:
        try:
            original(arguments)
        finally:
            with Swallow():  # nobody could catch it here
                listener(arguments.exc_value)

    def wrap_excepthook() -> None:
        nonlocal ours
        if threading.excepthook is not ours:
            intercept(undo, threading, "excepthook", excepthook)
            ours = threading.excepthook

    def start(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        wrap_excepthook()  # the script may have set one of its own since
        original(*args, **kwargs)

    wrap_excepthook()
    intercept(undo, threading.Thread, "start", start)


def listen_to_tasks(undo: ExitStack, listener: Callable[[object, BaseException | None], None]) -> None:
    """Call `listener(task, error)` when a pool's task fails, and with no error if its outcome is then fetched."""
    from concurrent.futures import Future
    from multiprocessing.pool import ApplyResult

    # The listener gets a token, because the task itself would keep its exception's frames alive.
    failed: WeakKeyDictionary[Any, object] = WeakKeyDictionary()

    def fail(task: Any, error: BaseException | None) -> None:
        listener(failed.setdefault(task, object()), error)

    def fetch(original: Callable[..., Any], task: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(task, *args, **kwargs)
        finally:
            if token := failed.pop(task, None):
                listener(token, None)

    def set_exception(original: Callable[..., None], future: Any, exception: BaseException | None) -> None:
        # torch's compiler fails its own unused tasks as it shuts down.
        if not str(sys._getframe(2).f_globals.get("__name__")).startswith("torch."):
            fail(future, exception)
        original(future, exception)

    def create(original: Callable[..., None], result: Any, pool: Any, callback: Any, error_callback: Any) -> None:
        reference = ref(result)
        original(result, pool, callback, error_callback or (lambda error: fail(reference(), error)))

    intercept(undo, Future, "set_exception", set_exception)
    intercept(undo, ApplyResult, "__init__", create)
    for owner, name in ((Future, "result"), (Future, "exception"), (ApplyResult, "get")):
        intercept(undo, owner, name, fetch)
