"""Making each signal reach the script exactly once, whether it is sent to nanbench alone or to the whole job."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from nanbench.diagnose import companion
from nanbench.plugin.command import SHELLS

# Slurm signals a job's processes one after another.
_SECONDS_TO_REACH_ALL = 0.3
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Signals:
    """Catches the signals that would end nanbench, and passes on those that the script did not get by itself.

    The script shares nanbench's process group. A terminal, a scheduler and `kill -- -PGID` therefore reach it
    directly, and also reach the companion process. Only a signal that the companion did not get is passed on.
    """

    def __init__(self, witness: int) -> None:
        self._witness = witness
        self._received: list[tuple[int, float]] = []
        self._witnessed: list[tuple[int, float]] = []
        self._raises = False
        self.interruptions: list[int] = []
        """The signals that have asked for the run to end. USR1 and USR2 do not."""

    def on_signal(self, number: int, _: object) -> None:
        self._received.append((number, time.monotonic()))
        self.interruptions += [number] if number in _ENDING else []
        if self._raises and number in _ENDING:
            raise KeyboardInterrupt

    def pass_on(self, processes: Sequence[int]) -> None:
        """Send these processes each signal that has come only to nanbench. Call it often while they run."""
        now = time.monotonic()
        with contextlib.suppress(BlockingIOError):
            self._witnessed += [(number, now) for number in os.read(self._witness, 256)]
        self._witnessed = [each for each in self._witnessed if now < each[1] + 10 * _SECONDS_TO_REACH_ALL]
        while self._received and now >= self._received[0][1] + _SECONDS_TO_REACH_ALL:
            number, _ = self._received.pop(0)
            if witnessed := next((each for each in self._witnessed if each[0] == number), None):
                self._witnessed.remove(witnessed)
            else:
                for pid in processes:
                    _send(pid, number)

    def forget(self) -> None:
        """Drop the signals that came while no script was running."""
        self._received.clear()

    @contextlib.contextmanager
    def interrupting(self) -> Iterator[None]:
        """Raise KeyboardInterrupt for a signal that ends the run, as a question at the terminal needs."""
        self._raises = True
        try:
            yield
        finally:
            self._raises = False


@contextlib.contextmanager
def relayed(scratch: Path, command: Sequence[str]) -> Iterator[Signals]:
    """Start the companion and catch signals, until the context ends."""
    # It is given the command so that `pkill -f train.py` finds it, as that finds nanbench and the script.
    arguments = [sys.executable, "-I", "-S", companion.__file__, str(scratch), *command]
    with contextlib.ExitStack() as undo:
        process = subprocess.Popen(
            arguments, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert process.stdin and process.stdout
        undo.callback(process.communicate, b"done")
        signals = Signals(process.stdout.fileno())
        for number in companion.RELAYED:
            if signal.getsignal(number) is not signal.SIG_IGN:  # nohup's choice stands
                undo.callback(signal.signal, number, signal.signal(number, signals.on_signal))
        process.stdout.read(1)
        os.set_blocking(process.stdout.fileno(), False)
        yield signals


def interrupt(process: psutil.Process) -> None:
    """Do what Ctrl-C would. A process that ignores that, as one in a shell's background does, gets SIGTERM."""
    with contextlib.suppress(psutil.Error, OSError):
        process.send_signal(signal.SIGTERM if _is_among("SigIgn", process.pid, signal.SIGINT) else signal.SIGINT)


def _is_among(mask: str, pid: int, number: int) -> bool:
    """Whether a signal is in one of the sets that the kernel lists for a process, such as those that it catches."""
    found = re.search(rf"{mask}:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())
    return bool(found and int(found[1], 16) >> (number - 1) & 1)


def _send(pid: int, number: int) -> None:
    """Signal a process. A shell with no trap for the signal would not pass it on, so its children get it too."""
    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        # A shell catches SIGINT only to hold it until its child has ended.
        has_trap = number != signal.SIGINT and _is_among("SigCgt", pid, number)
        children = process.children() if Path(process.exe()).name in SHELLS and not has_trap else []
        if number in _ENDING or not children:
            process.send_signal(number)
        for child in children:
            _send(child.pid, number)
