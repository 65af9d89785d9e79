"""Peak memory of training 80 million parameters inside `watch()`, over the plain run; 3 pairs. Target: 1.05x."""

import sys
from collections.abc import Iterator

from benchmarks.measuring import WORKLOADS, Row, Timed, ratio, timed

COLUMNS = ("Weights", "Optimizer", "Plain", "Watched / plain", "Same weights")
_SETTINGS = (
    ("float32", "AdamW"),
    ("bfloat16", "AdamW"),
    ("bfloat16", "fused AdamW"),
    ("float32", "SGD"),
    ("float16", "AdamW"),
    ("float32", "a subclass of AdamW"),
)


def measure() -> Iterator[Row]:
    for setting in _SETTINGS:
        pairs = [(_train(*setting, "plain"), _train(*setting, "watched")) for _ in range(3)]
        yield (
            *setting,
            f"{pairs[0][0].peak_megabytes:,.0f} MB",
            ratio([watched.peak_megabytes / plain.peak_megabytes for plain, watched in pairs]),
            "yes" if len({run.output for pair in pairs for run in pair}) == 1 else "NO",
        )


def _train(*arguments: str) -> Timed:
    run = timed(sys.executable, WORKLOADS / "large_model.py", *arguments)
    if run.exit_code:
        raise RuntimeError(run.output)
    return run
