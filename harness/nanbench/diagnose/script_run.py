"""One run of the user's command, with the probe attached to every Python that it starts."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

import nanbench
from nanbench.errors import InputError
from nanbench.probe.data.observation import Observation
from nanbench.probe.script import process_names, startup
from nanbench.probe.script.shared_folder import ProcessReport, RunPlan, SharedFolder

_POLL_SECONDS = 0.05
_SECONDS_TO_END = 5.0
# Short, because where nothing reaps orphans, a killed process never seems to end.
_SECONDS_TO_DIE = 0.5


@dataclass(frozen=True)
class ScriptRun:
    reports: list[ProcessReport]
    exit_code: int | None
    """None when nanbench stopped it."""
    was_interrupted: bool
    seconds: float

    @property
    def observations(self) -> list[Observation]:
        return [report.observation for report in self.reports]


def run_script(
    command: Sequence[str],
    run_plan: RunPlan,
    scratch: Path,
    should_stop: Callable[[SharedFolder, float], bool],
    stdin: int | None,
    log: IO[bytes] | None = None,
) -> ScriptRun:
    """`should_stop` is asked now and then, with the seconds so far. With no `log`, output is left alone."""
    shared = SharedFolder(Path(tempfile.mkdtemp(dir=scratch)))
    shared.write_plan(run_plan)
    shutil.copy(startup.__file__, shared.folder / "sitecustomize.py")
    # At a terminal, Ctrl-C reaches the whole foreground group. Elsewhere the script gets a group that we signal.
    shares_terminal, began = _is_in_foreground(), time.monotonic()
    try:
        process = subprocess.Popen(
            command,
            env=_environment(shared, run_plan.seed),
            stdin=stdin,
            stdout=log,
            stderr=log,
            process_group=None if shares_terminal else 0,
        )
    except OSError as error:
        raise InputError(f"cannot run {command[0]!r}: {error.strerror}") from None
    exit_code = None
    with _forwarding_signals(process, shares_terminal) as received:
        try:
            while exit_code is None and not should_stop(shared, time.monotonic() - began):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    exit_code = process.wait(_POLL_SECONDS)
            reports = shared.reports()
        finally:
            if exit_code is None:
                _stop(process, gently=not run_plan.replay)
    return ScriptRun(reports, exit_code, bool(received), time.monotonic() - began)


def _environment(shared: SharedFolder, seed: int) -> dict[str, str]:
    environment = {"PYTHONHASHSEED": str(seed % 2**32), **os.environ, process_names.VARIABLE: "main"}
    if environment["PYTHONHASHSEED"] in ("", "random"):
        environment["PYTHONHASHSEED"] = str(seed % 2**32)
    environment["NANBENCH_PACKAGE"] = nanbench.__file__
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(shared.folder), os.environ.get("PYTHONPATH")]))
    return environment


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _forwarding_signals(process: subprocess.Popen[bytes], shares_terminal: bool) -> Iterator[list[int]]:
    received: list[int] = []

    def forward(number: int, _: Any) -> None:
        received.append(number)
        with contextlib.suppress(ProcessLookupError):
            if not shares_terminal:
                os.killpg(process.pid, number)
            elif number == signal.SIGTERM:
                process.send_signal(number)

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, forward) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _stop(process: subprocess.Popen[bytes], gently: bool) -> None:
    """End the command and everything that it started. A replay gets no chance to save anything on its way out."""
    family = []
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(process.pid)
        family = [root, *root.children(recursive=True)]
    for number in (signal.SIGTERM, signal.SIGKILL) if gently else (signal.SIGKILL,):
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)
        _, family = psutil.wait_procs(family, _SECONDS_TO_END if number == signal.SIGTERM else _SECONDS_TO_DIE)
    process.wait()
