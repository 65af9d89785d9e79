"""CPU time of a healthy script under `diagnose`, over the plain run; median and range of 5 pairs. Target: 1.05x."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measuring import NANBENCH, ROOT, Row, Timed, on_one_core, paired, ratio, timed

COLUMNS = ("Workload", "Training loop", "Whole command", "Same weights", "detect_anomaly's loop", "Memory, 10x as long")
WORKLOADS = ROOT / "tests" / "diagnose" / "workloads"
WORKLOAD = WORKLOADS / "ppo.py"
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
        pairs = beside_plain(WORKLOAD, size)
        ((beside_anomaly, anomaly),) = beside_plain(WORKLOAD, size, WITH_ANOMALY_DETECTION, pairs=1)
        short, long = (timed(*DIAGNOSE, WORKLOAD, size, count) for count in (iterations, 10 * iterations))
        yield (
            size,
            ratio([loop_seconds(watched) / loop_seconds(bare) for bare, watched in pairs]),
            ratio([watched.cpu_seconds / bare.cpu_seconds for bare, watched in pairs]),
            "yes" if len({_printed(run, "weights_hash") for pair in pairs for run in pair}) == 1 else "NO",
            f"{loop_seconds(anomaly) / loop_seconds(beside_anomaly):.1f}x",
            f"{int(_printed(long, 'peak_memory')) / int(_printed(short, 'peak_memory')):.2f}x",
        )


def beside_plain(
    script: Path, argument: object, prefix: Sequence[str] = DIAGNOSE, pairs: int = 5
) -> list[tuple[Timed, Timed]]:
    """Run the script plainly and under the prefix, at once and on one core, with their loops starting together."""
    timings = []
    for _ in range(pairs):
        with on_one_core(), tempfile.TemporaryDirectory() as folder:
            run = partial(timed, variables={"PAIR_FOLDER": folder, "PYTHONPATH": str(WORKLOADS)})
            timings += paired(
                partial(run, sys.executable, script, argument), partial(run, *prefix, script, argument), 1
            )
    return timings


def _printed(run: Timed, name: str) -> str:
    return next(line.split()[1] for line in run.output.splitlines() if line.startswith(name))


def loop_seconds(run: Timed) -> float:
    return float(_printed(run, "loop_cpu_seconds"))
