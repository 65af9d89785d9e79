"""What the parts share: the request, a part's result, and running a command that must end by the deadline."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from benchmarks.measuring import ROOT

_SECONDS_TO_END = 10


@dataclass(frozen=True)
class Result:
    outcome: Literal["passed", "failed", "ran out of time"]
    lines: list[str]


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Request:
    device: Literal["cuda", "cpu"]
    out: Path
    scenarios: tuple[str, ...]
    seeds: int
    deadline: float
    """On the monotonic clock."""

    def run(self, log: str, *command: object, folder: Path = ROOT) -> tuple[int, str]:
        """Returns the exit code and the output, which is also added to that log. Raises `OutOfTime`."""
        if time.monotonic() >= self.deadline:
            raise OutOfTime
        words, variables = list(map(str, command)), {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        with (self.out / f"{log}.log").open("a+", errors="replace") as file:
            start = file.tell()
            process = psutil.Popen(words, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
            try:
                code = process.wait(max(0, self.deadline - time.monotonic()))
            except psutil.TimeoutExpired:
                _stop(process)
                raise OutOfTime from None
            file.seek(start)
            return code or 0, file.read()


def _stop(process: psutil.Process) -> None:
    family = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGTERM)  # nanbench then keeps the trials that have ended
    for left in psutil.wait_procs(family, _SECONDS_TO_END)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            left.kill()
