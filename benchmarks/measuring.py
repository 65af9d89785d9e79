"""Timing a command, and pairing runs so that a machine's drift cancels."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).parents[1]
NANBENCH = (sys.executable, "-m", "nanbench")
Row = Sequence[object]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_megabytes: float
    """Of the largest single process."""
    output: str
    exit_code: int


def timed(*command: object, folder: Path | None = None) -> Timed:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder or home,
            env={**os.environ, "HOME": home, "OMP_NUM_THREADS": "1", "RAY_ENABLE_AUTO_CONNECT": "0"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - began
        output.seek(0)
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Timed(seconds, megabytes, output.read(), process.returncode)


def paired(first: Callable[[], Result], second: Callable[[], Result], pairs: int) -> list[tuple[Result, Result]]:
    """Every other pair runs in the opposite order."""
    return [(second(), first())[::-1] if index % 2 else (first(), second()) for index in range(pairs)]


def ratio(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
