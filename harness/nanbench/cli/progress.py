"""A progress bar on a terminal, and a line per trial in a log."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from nanbench.cli.terminal import console, plain, say
from nanbench.plugin.registry import Broken
from nanbench.report.wording import trial_outcome
from nanbench.results.records import TrialRecord


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = console(err=True)
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        self._bar = Progress(*columns, console=self._console, transient=True)
        self._task = self._bar.add_task("starting")
        self._folder: Path | None = None
        self._done = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        if kind is KeyboardInterrupt and self._folder:
            say(f"\nFinished trials are saved in {self._folder}. The same command resumes.", err=True)

    def on_start(self, folder: Path, to_run: int, reused: int, broken: Sequence[Broken]) -> None:
        self._folder, self._done = folder, 0
        for plugin in broken:
            say(f"Leaving out {plugin.name} ({plugin.kind}): {plugin.explain()}", err=True)
        say(f"Trials to run: {to_run}{f', reusing {reused}' if reused else ''}. Saving to {folder}", err=True)
        if self._console.is_terminal:
            self._bar.reset(self._task, total=to_run)
            self._bar.start()

    def on_stale(self, scenario: str, why: str, kept_in: Path) -> None:
        say(f"The stored trials of {scenario} are not reused, because {why}. They are kept in {kept_in}", err=True)

    def on_trial(self, trial: TrialRecord, left: int) -> None:
        self._done += 1
        line = plain(f"{trial.scenario} {trial.variant} {trial.device} seed {trial.seed}: {trial_outcome(trial)}")
        if self._console.is_terminal:
            self._bar.update(self._task, advance=1, total=self._done + left, description=line[:90])
        else:
            say(f"[{self._done}/{self._done + left}] {line}", err=True)
