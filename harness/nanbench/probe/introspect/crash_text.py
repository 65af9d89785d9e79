"""An exception as plain data."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable

from nanbench.probe.data.observation import Crash

_LONGEST_MESSAGE = 600
_DEEPEST_TRACEBACK = 12


def describe_crash(error: BaseException, numerical: bool, reason: str, display: Callable[[str], str] = str) -> Crash:
    entries = traceback.extract_tb(error.__traceback__)[-_DEEPEST_TRACEBACK:]
    lines = [f"{display(entry.filename)}:{entry.lineno} in {entry.name}\n    {entry.line}" for entry in entries]
    thread = threading.current_thread()
    name = None if thread is threading.main_thread() else thread.name
    return Crash(type(error).__name__, str(error)[:_LONGEST_MESSAGE], "\n".join(lines), numerical, reason, name)
