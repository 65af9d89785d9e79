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

import nanbench
from nanbench.diagnose.processes import Leftover, leftovers, stop
from nanbench.errors import InputError
from nanbench.probe.data.observation import Observation
from nanbench.probe.script import process_names, startup
from nanbench.probe.script.shared_folder import ProcessReport, RunPlan, SharedFolder

_POLL_SECONDS = 0.05
SECONDS_FOR_LEFTOVERS = 10.0
"""How long processes that outlive the command are waited for. Some never end, so there has to be a limit."""
# In memory where possible: on some disks, writing to a mapped file when they are full kills the writer.
_SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class ScriptRun:
    reports: list[ProcessReport]
    exit_code: int | None
    """None when nanbench stopped it."""
    was_interrupted: bool
    leftovers: list[Leftover]
    """Its processes that were still running when nanbench stopped waiting."""

    @property
    def observations(self) -> list[Observation]:
        return [report.observation for report in self.reports]


def run_script(
    command: Sequence[str],
    plan: RunPlan,
    scratch: Path,
    should_stop: Callable[[SharedFolder, float], bool],
    stdin: int | None,
    log: IO[bytes] | None = None,
) -> ScriptRun:
    """Run the command until it ends or `should_stop`, which is asked now and then with the seconds so far.

    With no `log`, its output is left alone. Raises InputError if it cannot be started.
    """
    # At a terminal, Ctrl-C reaches the whole foreground group. Elsewhere the script gets a group that we signal.
    shares_terminal, began = _is_in_foreground(), time.monotonic()
    with contextlib.ExitStack() as cleanup:
        shared = _prepare(plan, scratch, cleanup)
        try:
            process = subprocess.Popen(
                command,
                env=_environment(shared, plan.seed),
                stdin=stdin,
                stdout=log,
                stderr=log,
                process_group=None if shares_terminal else 0,
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]!r}: {error.strerror}") from None
        received = cleanup.enter_context(_forwarding_signals(process, shares_terminal))
        exit_code, left = None, []
        try:
            while exit_code is None and not should_stop(shared, time.monotonic() - began):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    exit_code = process.wait(_POLL_SECONDS)
            deadline = time.monotonic() + SECONDS_FOR_LEFTOVERS
            while exit_code is not None:
                left = leftovers(shared)
                is_awaited = any(each.may_train for each in left) and not received and time.monotonic() < deadline
                if not is_awaited or should_stop(shared, time.monotonic() - began):
                    break
                time.sleep(_POLL_SECONDS)
            return ScriptRun(shared.reports(), exit_code, bool(received), left)
        finally:
            if exit_code is None or plan.replay:
                stop(process, [each for each in left if each.has_trained], gently=not plan.replay)


def _prepare(plan: RunPlan, scratch: Path, cleanup: contextlib.ExitStack) -> SharedFolder:
    try:
        shared = SharedFolder(Path(tempfile.mkdtemp(dir=scratch)))
        memory = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else scratch
        statuses = tempfile.TemporaryDirectory(prefix="nanbench-", dir=memory, ignore_cleanup_errors=True)
        shared.statuses.symlink_to(cleanup.enter_context(statuses))
        shared.write_plan(plan)
        shutil.copy(startup.__file__, shared.folder / "sitecustomize.py")
    except OSError as error:
        raise InputError(f"cannot write to the temporary folder {scratch.parent}: {error.strerror}") from None
    return shared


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
