"""`nanbench history` on a simulated year of whole runs like the reference, against `nanbench report` on one of them."""

import random
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks import simulation
from benchmarks.measuring import NANBENCH, Row, timed
from nanbench.files import HISTORY_FILE, REPORT_FILE, RESULTS_FILE
from nanbench.results.store import save_results
from nanbench.results.verdicts import with_verdicts

COLUMNS = ("Command", "Seconds", "Against one report", "Peak memory", "Kept of each night", "Page")
NIGHTS, SEEDS = 365, 10


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        runs, out = write_a_year(Path(name)), Path(name) / "history"
        report = timed(*NANBENCH, "report", runs[0])
        year, one_more = (timed(*NANBENCH, "history", *given, "--out", out) for given in (runs, runs[-1:]))
        commands = {
            "`report` on one run": (report, runs[0] / RESULTS_FILE, 1),
            f"`history` on {NIGHTS} runs": (year, out / HISTORY_FILE, NIGHTS),
            "Adding one run to that": (one_more, out / HISTORY_FILE, NIGHTS),
        }
        for label, (run, file, nights) in commands.items():
            assert run.exit_code == 0, run.output
            kept, page = file.stat().st_size / nights, (file.parent / REPORT_FILE).stat().st_size
            sizes = f"{run.peak_megabytes:.0f} MB", f"{kept / 2**10:,.0f} kB", f"{page / 2**20:.1f} MB"
            yield label, f"{run.seconds:.1f}", f"{run.seconds / report.seconds:.1f}x", *sizes


def write_a_year(folder: Path) -> list[Path]:
    """Writes the runs, in which one real change happens in each quarter, and returns their folders."""
    rng, changes = random.Random(0), iter(simulation.PLANTED)
    behaviours, runs = simulation.world(rng), [folder / f"night-{night}" for night in range(NIGHTS)]
    for night, home in enumerate(runs):
        if night % 90 == 45:
            behaviours, _ = simulation.with_a_change(behaviours, next(changes), rng)
        results = with_verdicts(simulation.run(behaviours, range(SEEDS * night, SEEDS * (night + 1)), rng))
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)
        save_results(home, results.model_copy(update={"started": started}))
    return runs
