"""Finding the processes that a command has left behind, and stopping a command."""

from __future__ import annotations

import contextlib
import shlex
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten

import psutil

from nanbench.probe.script.shared_folder import SharedFolder
from nanbench.probe.script.status import read_statuses

_SECONDS_TO_END = 5.0
# Short, because where nothing reaps orphans, a killed process never seems to end.
_SECONDS_TO_DIE = 0.5


@dataclass(frozen=True)
class Leftover:
    process: psutil.Process
    description: str
    has_trained: bool
    may_train: bool
    """It is a Python, or nothing has trained yet and it may be about to start one."""


def leftovers(shared: SharedFolder) -> list[Leftover]:
    """Returns a run's live processes. A daemon is no longer anyone's child, but it keeps the run's environment."""
    trainers = {status.pid for status in read_statuses(shared.statuses).values() if status.updates}
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if str(shared.folder) in process.environ().get("PYTHONPATH", ""):
                description = f"process {process.pid} ({shorten(shlex.join(process.cmdline()), 160)})"
                may_train = not trainers or process.pid in trainers or "python" in Path(process.exe()).name
                found.append(Leftover(process, description, process.pid in trainers, may_train))
    return found


def stop(command: subprocess.Popen[bytes], others: Sequence[Leftover], gently: bool) -> None:
    """End the command, its descendants and `others`. Unless `gently`, they get no chance to save anything."""
    family = [other.process for other in others]
    if command.poll() is None:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(command.pid)
            family += [root, *root.children(recursive=True)]
    for number in (signal.SIGTERM, signal.SIGKILL) if gently else (signal.SIGKILL,):
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)
        _, family = psutil.wait_procs(family, _SECONDS_TO_END if number == signal.SIGTERM else _SECONDS_TO_DIE)
    command.wait()
