"""Ending a process for `--stop`, in a way that lets the script's `with` and `finally` blocks close their files."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import threading
import time

from nanbench.probe.agent.shared_folder import SharedFolder

_SECONDS_TO_OBEY = 10.0


class Stop(SystemExit):
    """Raised in the script's own code. Python ends quietly on it, and `except Exception` lets it through."""


class Stopper:
    def __init__(self, shared: SharedFolder) -> None:
        self._shared, self._began = shared, math.inf

    def stop(self) -> None:
        """Raise `Stop`. A script that goes on catching it is ended with SIGTERM after a while."""
        if time.monotonic() > self._began + _SECONDS_TO_OBEY:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os.kill(os.getpid(), signal.SIGTERM)
        if threading.current_thread() is threading.main_thread():
            self._began = min(self._began, time.monotonic())
            self._shared.mark_stopped()
        _commit_databases()
        raise Stop(1)


def _commit_databases() -> None:
    """Commit this thread's sqlite transactions, since `with connection:` answers any exception by dropping its rows."""
    from nanbench.probe.introspect.heap import existing

    for connection in existing(sys.modules["sqlite3"].Connection) if "sqlite3" in sys.modules else ():
        with contextlib.suppress(Exception):  # it is closed, or another thread's
            connection.commit()
