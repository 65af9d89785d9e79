"""How often a verdict holds when its variant is trained for ten times its budget.

Each fix that did not fail in the reference is judged anew on three seeds. Those that cure, or that are forecast to
fail, are then run for the longer time on the same seeds. It takes about two hours of one core, and resumes from
reports/verdicts."""

import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measuring import NANBENCH, ROOT, Row
from nanbench.bench.environment import available_cores
from nanbench.files import REPORT_FILE, RESULTS_FILE
from nanbench.results.records import TrialRecord
from nanbench.results.rules import LENGTHS_OF_A_DELAY
from nanbench.results.store import load_results
from nanbench.results.verdicts import Arm, studies

COLUMNS = ("Scenario", "Variant", "Verdict", "Forecast", "Long runs that failed", "At updates", "Held")
FOLDER = ROOT / "reports" / "verdicts"
SEEDS = 3


def measure() -> Iterator[Row]:
    arms = [arm for arm in _judged_anew() if arm.holds or arm.judgement.forecast]
    with ThreadPoolExecutor(available_cores()) as pool:
        runs = [[pool.submit(_long_run, arm, seed) for seed in range(SEEDS)] for arm in arms]
        for arm, futures in zip(arms, runs, strict=True):
            # A run that is contained has made its bad value too.
            times = [trial.time_to_nan.updates for each in futures if (trial := each.result()).time_to_nan]
            forecast = arm.judgement.forecast
            held = "-" if arm.verdict == "inconclusive" else "yes" if arm.holds != bool(times) else "NO"
            failed = f"{len(times)} of {SEEDS}"
            when = ", ".join(f"{time:,}" for time in sorted(times))
            yield (
                arm.scenario.name,
                arm.variant.name,
                arm.verdict,
                forecast.update if forecast else "",
                failed,
                when,
                held,
            )


def _judged_anew() -> Iterator[Arm]:
    for study in studies(load_results(ROOT / "reports" / "reference")):
        if study.device == "cpu" and not study.scenario.command:  # a script sets its own length
            names = [name for name, arm in study.arms.items() if arm.verdict not in (None, "masks") and not arm.failed]
            folder = FOLDER / "short" / study.scenario.name
            _reproduce(study.scenario.name, folder, "--variants", ",".join(names), "--seeds", str(SEEDS))
            (again,) = studies(load_results(folder).model_copy(update={"verdicts": []}))
            yield from (again.arms[name] for name in names)


def _long_run(arm: Arm, seed: int) -> TrialRecord:
    name, budget = arm.variant.name, LENGTHS_OF_A_DELAY * arm.scenario.budget
    folder = FOLDER / "long" / arm.scenario.name / f"{name}-{seed}"
    _reproduce(arm.scenario.name, folder, "--trial", f"{name}:{seed}", "--set", f"budget={budget}", "--timeout", "7200")
    (trial,) = load_results(folder).trials
    if not trial.usable:
        raise RuntimeError(f"the trial in {folder} is unusable: {trial.reason}")
    return trial


def _reproduce(scenario: str, folder: Path, *options: str) -> None:
    if not ((folder / RESULTS_FILE).exists() and (folder / REPORT_FILE).exists()):
        command = [*NANBENCH, "reproduce", scenario, *options, "--device", "cpu", "--out", str(folder)]
        subprocess.run(command, capture_output=True, check=False)
