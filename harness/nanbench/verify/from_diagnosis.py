"""`verify --from`: taking the command, its folder, its seed, a budget and the candidate edits from a diagnosis."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nanbench.bench.job import DiagnosedRun
from nanbench.errors import InputError
from nanbench.evidence.edits import Edit
from nanbench.evidence.text import plural
from nanbench.files import DIAGNOSIS_FILE
from nanbench.redaction.redactor import Redactor, what_to_fill_in
from nanbench.results import store
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.rules import rounded_up
from nanbench.verify.request import Candidates, TypedCommand

_TIMES_THE_FAILURE, _LEAST_BUDGET = 10, 2_000
"""A tenth of the learning rate takes about ten times as long to fail, and an early failure leaves no time to learn."""


def enter_diagnosis(path: Path, typed: TypedCommand, announce: Callable[[str], None]) -> TypedCommand:
    """Go to the folder in which a diagnosed command ran, and return `typed` with what the diagnosis adds to it."""
    file, diagnosis = _failed_diagnosis(path)
    home, patches, folder = file.parent, list(typed.patches), Path(diagnosis.folder).absolute()
    if not folder.is_dir():
        announce(f"The diagnosed run's folder {folder} is not there, so this one takes its place.")
        folder = Path.cwd()
    if is_elsewhere := folder != Path.cwd():
        home, patches = home.absolute(), [each.absolute() for each in patches]
        os.chdir(folder)
    words = typed.words or diagnosis.command
    if not typed.words and (reminder := what_to_fill_in(shlex.join(words))):
        raise InputError(f"{reminder} Give the whole command after the options, as in: -- {shlex.join(words)}")
    edits = []
    for edit in diagnosis.edits:
        if why := _why_not(edit, home, list(words)):
            announce(f"The candidate {edit.name} is left out, because {why}.")
        else:
            edits.append(edit)
    if not (edits or typed.patches or typed.tries or typed.remedies):
        raise InputError(f"{path} has no candidate edit to try. Add --patch FILE, --try NAME=ARGS or --remedies")
    failure = diagnosis.updates_to_harm or (diagnosis.harm.update if diagnosis.harm else 0)
    budget = typed.budget or max(_LEAST_BUDGET, rounded_up(_TIMES_THE_FAILURE * failure))
    line = shlex.join(Redactor([words]).words(words))
    announce(f"The command is `{line}`. The diagnosed run failed within {plural(failure, 'update')}.")
    run = DiagnosedRun(diagnosis.seed, frozenset(Path.cwd() / each for each in diagnosis.made))
    return replace(
        typed, words=words, patches=patches, budget=budget, candidates=Candidates(home, edits, run, is_elsewhere)
    )


def _failed_diagnosis(path: Path) -> tuple[Path, Diagnosis]:
    """Reads the diagnosis that is in a folder, or beside any of its files."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    file = (path if path.is_dir() else path.parent) / DIAGNOSIS_FILE
    if not file.is_file():
        newest = max(file.parent.glob(f"*/{DIAGNOSIS_FILE}"), default=None)
        example = f", such as {newest.parent}" if newest else ""
        raise InputError(f"{file.parent} holds no {DIAGNOSIS_FILE}. Give --from a folder that diagnose wrote{example}")
    diagnosis = store.load_diagnosis(file)
    if diagnosis.verdict != "failed":
        raise InputError(f"the run in {path} is {diagnosis.verdict}, so there is no failure to try a fix on")
    if not diagnosis.command:
        raise InputError(f"{file} is damaged: it has no command")
    return file, diagnosis


def _why_not(edit: Edit, home: Path, words: list[str]) -> str:
    if edit.flag:
        return f"the command has no {edit.flag}" if edit.command_from(words) == words else ""
    return "" if (home / edit.path).exists() else f"{home / edit.path} is not there"
