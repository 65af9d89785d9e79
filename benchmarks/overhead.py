"""CPU time of a healthy script under `diagnose`, over the plain run; median and range of 5 pairs. Target: 1.05x."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measuring import NANBENCH, WORKLOADS, Row, Timed, on_one_core, paired, ratio, timed
from benchmarks.tools import WITH_ANOMALY_DETECTION

COLUMNS = (
    "Workload",
    "Iterations",
    "Training loop",
    "Whole command",
    "Same weights",
    "detect_anomaly's loop",
    "Memory",
)
WORKLOAD = WORKLOADS / "ppo.py"
DIAGNOSE = (*NANBENCH, "diagnose", "--", sys.executable)
ITERATIONS = {"small": 32, "wide": 6}
_GUARD = "if not torch.isfinite(loss): continue\n            opt.zero_grad()"


def measure() -> Iterator[Row]:
    for size, short in ITERATIONS.items():
        for iterations in (short, 10 * short):
            yield size, *_measures(WORKLOAD, size, iterations)
    with tempfile.TemporaryDirectory() as folder:
        guarded = Path(folder, WORKLOAD.name)
        guarded.write_text(WORKLOAD.read_text().replace("opt.zero_grad()", _GUARD))
        yield "small, with a guard", *_measures(guarded, "small", 10 * ITERATIONS["small"])


def _measures(script: Path, size: str, iterations: int) -> Row:
    pairs = beside_plain(script, size, iterations)
    ((beside, anomaly),) = beside_plain(script, size, iterations, prefix=WITH_ANOMALY_DETECTION, pairs=1)
    return (
        iterations,
        ratio([loop_seconds(watched) / loop_seconds(bare) for bare, watched in pairs]),
        ratio([watched.cpu_seconds / bare.cpu_seconds for bare, watched in pairs]),
        "yes" if len({printed(run, "weights_hash") for pair in pairs for run in pair}) == 1 else "NO",
        f"{loop_seconds(anomaly) / loop_seconds(beside):.1f}x",
        ratio([_peak_memory(watched) / _peak_memory(bare) for bare, watched in pairs]),
    )


def beside_plain(
    script: Path, *arguments: object, prefix: Sequence[str] = DIAGNOSE, pairs: int = 5
) -> list[tuple[Timed, Timed]]:
    """Run the script plainly and under the prefix, at once and on one core, with their loops starting together."""
    timings = []
    for _ in range(pairs):
        with on_one_core(), tempfile.TemporaryDirectory() as folder:
            run = partial(timed, variables={"PAIR_FOLDER": folder, "PYTHONPATH": str(WORKLOADS)})
            timings += paired(
                partial(run, sys.executable, script, *arguments), partial(run, *prefix, script, *arguments), 1
            )
    return timings


def printed(run: Timed, name: str) -> str:
    return next(line.split()[1] for line in run.output.splitlines() if line.startswith(name))


def loop_seconds(run: Timed) -> float:
    return float(printed(run, "loop_cpu_seconds"))


def _peak_memory(run: Timed) -> int:
    return int(printed(run, "peak_memory"))
