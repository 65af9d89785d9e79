"""A run's results, in the terminal."""

from pathlib import Path

from nanbench.cli.terminal import say, show_table
from nanbench.report import wording
from nanbench.results.records import Results
from nanbench.results.verdicts import studies


def show_results(results: Results, folder: Path) -> None:
    for study in studies(results):
        say()
        show_table(*wording.verdict_table(study), title=f"{study.scenario.name} on {study.device.upper()}")
        for label, sentence in wording.headline(study):
            say(f"{label}: {sentence}")
    say()
    if not any(trial.device == "cuda" for trial in results.trials):
        say("CUDA was not run.")
    say(f"Report: {(folder / 'index.html').absolute()}")
