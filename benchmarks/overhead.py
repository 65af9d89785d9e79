"""CPU time of a healthy script under `diagnose`, over the plain run; median and range of 5 pairs. Target: 1.10x."""

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.measuring import NANBENCH, ROOT, Row, Timed, on_one_core, paired, ratio, timed

COLUMNS = ("Workload", "Training loop", "Whole command", "Same weights", "detect_anomaly's loop", "Memory, 10x as long")
WORKLOAD = ROOT / "tests" / "diagnose" / "workloads" / "ppo.py"
DIAGNOSE = (*NANBENCH, "diagnose", "--", sys.executable)
WITH_ANOMALY_DETECTION = (
    sys.executable,
    "-c",
    "import runpy, sys, torch; torch.autograd.set_detect_anomaly(True); del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')",
)
SHORT_RUN = {"small": 16, "wide": 2}


def measure() -> Iterator[Row]:
    for size, iterations in SHORT_RUN.items():
        plain = partial(timed, sys.executable, WORKLOAD, size)
        with on_one_core():
            pairs = paired(plain, partial(timed, *DIAGNOSE, WORKLOAD, size), 5)
            ((beside_anomaly, anomaly),) = paired(plain, partial(timed, *WITH_ANOMALY_DETECTION, WORKLOAD, size), 1)
        short, long = (timed(*DIAGNOSE, WORKLOAD, size, count) for count in (iterations, 10 * iterations))
        yield (
            size,
            ratio([_loop(watched) / _loop(bare) for bare, watched in pairs]),
            ratio([watched.cpu_seconds / bare.cpu_seconds for bare, watched in pairs]),
            "yes" if len({_printed(run, "weights_hash") for pair in pairs for run in pair}) == 1 else "NO",
            f"{_loop(anomaly) / _loop(beside_anomaly):.1f}x",
            f"{int(_printed(long, 'peak_memory')) / int(_printed(short, 'peak_memory')):.2f}x",
        )


def _printed(run: Timed, name: str) -> str:
    return next(line.split()[1] for line in run.output.splitlines() if line.startswith(name))


def _loop(run: Timed) -> float:
    return float(_printed(run, "loop_cpu_seconds"))
