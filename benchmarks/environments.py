"""CPU time and memory of 32 environments' processes under `diagnose`, over the plain run's; 3 pairs. Target: 1.10x."""

from collections.abc import Iterator

from benchmarks.measuring import WORKLOADS, Row, ratio
from benchmarks.overhead import beside_plain, printed

COLUMNS = ("Started by", "Steps", "CPU time", "Memory")
_MEASURES = ("environments_cpu_seconds", "environments_memory")


def measure() -> Iterator[Row]:
    for method in ("fork", "spawn"):
        for steps in (500, 5000):
            pairs = beside_plain(WORKLOADS / "many_environments.py", method, steps, pairs=3)
            costs = ([float(printed(b, name)) / float(printed(a, name)) for a, b in pairs] for name in _MEASURES)
            yield method, steps, *map(ratio, costs)
