"""`nanbench report` on the reference, and on ten copies of its trials under other seeds."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import NANBENCH, ROOT, Row, timed
from nanbench.results.store import load_results, save_results

COLUMNS = ("Trials", "Seconds", "Peak memory", "Records", "Report")


def measure() -> Iterator[Row]:
    reference = load_results(ROOT / "reports" / "reference")
    reference = reference.with_trials([trial for trial in reference.trials if trial.device == "cpu"])
    seeds = 1 + max(trial.seed for trial in reference.trials)
    for copies in (1, 10):
        trials = [
            t.model_copy(update={"seed": t.seed + seeds * copy}) for copy in range(copies) for t in reference.trials
        ]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            save_results(folder, reference.with_trials(trials))
            run = timed(*NANBENCH, "report", folder)
            sizes = [f"{(folder / file).stat().st_size / 2**20:.1f} MB" for file in ("results.json", "index.html")]
        yield len(trials), f"{run.seconds:.1f}", f"{run.peak_megabytes:.0f} MB", *sizes
