"""Results and diagnoses, in the terminal."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nanbench.cli.terminal import say, show_table
from nanbench.evidence.causes import RootCause
from nanbench.files import REPORT_FILE, TRACEBACKS_FILE
from nanbench.plugin.terms import FEWEST_TRIALS
from nanbench.redaction.redactor import what_to_fill_in
from nanbench.report import headline, seeds, wording
from nanbench.report.brief import answer
from nanbench.report.diagnosis import NEXT_COMMAND
from nanbench.report.edits import verify_command
from nanbench.results.comparison import Comparison
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.records import Results, TrialRecord
from nanbench.results.verdicts import studies

if TYPE_CHECKING:
    from nanbench.bench.reproduce import Reproduction
    from nanbench.report.history_page import HistoryPage


def show_reproduction(done: Reproduction) -> None:
    if done.is_one_trial:
        _show_trials(done.trials)
    else:
        show_results(done.results)
    show_errors(done.trials, done.folder)
    if done.results.is_verification and not done.is_one_trial and any(t.status == "error" for t in done.trials):
        say("The same command tries those again. Add --jobs 1 if the runs clashed, as over a port or memory.")
    show_location(done.folder)
    if not done.is_one_trial:
        for study in studies(done.results):
            for line in headline.what_held(study):
                say(line)


def show_errors(trials: Sequence[TrialRecord], folder: Path) -> None:
    """Print the first error of each variant that has a traceback, and where those are."""
    errors = {(t.scenario, t.variant): t for t in reversed(trials) if t.exception and not t.usable}
    for trial in reversed(errors.values()):
        say(f"{trial.scenario} {trial.variant}, seed {trial.seed}: {wording.trial_outcome(trial)}")
    if errors:
        say(f"The full tracebacks and output are in {(folder / TRACEBACKS_FILE).absolute()}")


def show_results(results: Results) -> None:
    for study in studies(results):
        say()
        show_table(*headline.verdict_table(study), title=f"{study.scenario.name} on {study.device.upper()}")
        _show_answers(headline.answers(study), study.commonest_root_cause)
    say()
    if not (results.is_verification or any(trial.device == "cuda" for trial in results.trials)):
        say("CUDA was not run.")


def _show_trials(trials: Sequence[TrialRecord]) -> None:
    for trial in trials:
        which = f"{trial.scenario} {trial.variant} on {trial.device.upper()}, seed {trial.seed}"
        say(f"\n{which}: {wording.trial_outcome(trial)}")
        if trial.usable and trial.status != "failed":
            score = "" if trial.score is None else f", and scored {wording.number(trial.score)}"
            say(f"    It took {wording.plural(trial.updates, 'update')}{score}.")
        for name, when in seeds.firings(trial):
            say(f"    {name} fired {when}")
        if trial.root_cause:
            for label, sentence in wording.root_cause(trial.root_cause):
                say(f"{label}: {sentence}")
        if trial.origin:
            say(f"Where: {trial.origin}.")


def show_comparison(comparison: Comparison) -> None:
    for regression in comparison.regressions:
        say(f"CHANGED  {regression.subject}: {regression.message}")
        say(f"         {regression.context}")
    for note in comparison.notes():
        say(f"note     {note}")
    compared = wording.plural(len(comparison.pairs), "variant")
    if comparison.regressions:
        say(f"{wording.plural(len(comparison.regressions), 'finding')}. Both runs have usable trials of {compared}.")
    elif comparison.exit_code:
        say(f"Cannot tell: no variant has {FEWEST_TRIALS} usable trials on the same device in both runs.")
    else:
        say(f"No change is large and clear enough for a finding, in {compared}.")


def show_history(page: HistoryPage) -> None:
    for trend, night, changes in page.changes:
        say(f"CHANGED  {trend.scenario} on {trend.device.upper()}, from {page.labels[night]}")
        for change in changes:
            say(f"         {change.variant}: {page.sentence(change)}")
        say(f"         {page.context(trend, night)}")
    say(page.summary)


def show_diagnosis(diagnosis: Diagnosis, folder: Path, err: bool = False) -> None:
    say(f"\nnanbench: {diagnosis.verdict}{' so far' if diagnosis.running else ''}", err)
    for paragraph in answer(diagnosis):
        say(paragraph, err)
    show_location(folder, err)
    if diagnosis.next_command:
        say(f"{NEXT_COMMAND}\n    {_as_invoked(diagnosis.next_command)}", err)
    if command := verify_command(diagnosis, folder):
        what = "the usual remedies, and your own edit if you add --patch FILE"
        if diagnosis.edits:
            what = "the candidates" if len(diagnosis.edits) > 1 else "the candidate"
        say(f"To try {what}:\n    {_as_invoked(command)}", err)
    if reminder := what_to_fill_in(command or diagnosis.next_command):
        say(reminder, err)


def _as_invoked(command: str) -> str:
    """Returns a nanbench command with the path that the user gave for this one, if the name alone is not on PATH."""
    is_by_path = Path(sys.argv[0]).name == "nanbench" and not shutil.which("nanbench")
    return shlex.quote(sys.argv[0]) + command.removeprefix("nanbench") if is_by_path else command


def _show_answers(lines: list[tuple[str, str]], cause: RootCause | None) -> None:
    """Print labelled sentences, with the root cause's chain after its line and any advice on that line."""
    labels = (wording.ADVICE, wording.USERS_LINE, wording.FLAG_TO_CHANGE)
    last = next((label for label in labels if label in dict(lines)), wording.LINE_TO_CHANGE)
    for label, sentence in lines:
        say(f"{label}: {sentence}")
        if cause and label == last:
            _show_chain(cause)


def _show_chain(cause: RootCause) -> None:
    if cause.chain:
        say("From there to the failure:")
    for place, name, early, end in wording.chain(cause):
        say(f"    {place}  {name}: {early} -> {end}")


def show_location(folder: Path, err: bool = False) -> None:
    say(f"Report: {(folder / REPORT_FILE).absolute()}", err)
