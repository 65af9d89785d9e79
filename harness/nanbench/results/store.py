"""Reading and writing the files of a run, a diagnosis or a history.

A run's folder holds `results.json`, and `trials/` for those that ended since that was last written.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from nanbench.errors import InputError
from nanbench.files import (
    DIAGNOSIS_FILE,
    HISTORY_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    TRACEBACKS_FILE,
    move_aside,
    refuse_to_overwrite,
    write_atomically,
)
from nanbench.results.base import Record
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.history import HistoryRecord
from nanbench.results.migration import migrate
from nanbench.results.recording import Recording, unpack
from nanbench.results.records import FORMAT, Environment, Results, TrialRecord

LARGEST_FILE = 512 * 2**20
_JOURNAL = "trials"
Model = TypeVar("Model", bound=BaseModel)


class _JournalEntry(Record):
    format: int = FORMAT
    machine: Environment
    trial: TrialRecord


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Read a results folder, or its results.json, with the trials of an interrupted run included."""
    path = Path(folder)
    file = path if path.is_file() else path / RESULTS_FILE
    if find_diagnosis(path):
        raise InputError(f"{path} is a diagnosis, which has no trials. `nanbench report` can render it, by itself")
    if find_history(path):
        raise InputError(f"{path} is a history, which has no trials. `nanbench history` can render it")
    if not file.is_file():
        raise InputError(f"{path} holds no {RESULTS_FILE}" if path.is_dir() else f"{path} does not exist")
    results = _read(file, Results)
    entries = [_read(entry, _JournalEntry) for entry in _journal(file.parent)]
    if not entries:
        return results
    trials = {trial.key: trial for trial in [*results.trials, *(entry.trial for entry in entries)]}
    machines = results.machines | {entry.machine.id: entry.machine for entry in entries}
    merged = {**dict(results.with_trials(sorted(trials.values(), key=lambda t: t.key))), "machines": machines}
    with _as_input_error(file):
        return Results.model_validate(merged).with_measured_budgets()


def holds_a_run(folder: Path) -> bool:
    """Whether the folder has a results.json that nanbench wrote. Training scripts write files of that name too."""
    with contextlib.suppress(InputError, OSError):
        if (folder / RESULTS_FILE).is_file():
            return {"environment", "scenarios", "trials"} <= set(_read_json(folder / RESULTS_FILE))
    return False


def find_diagnosis(path: Path) -> Path | None:
    """Returns the diagnosis file that this path is or holds, if it is not a run's."""
    if path.is_file():
        return path if path.name == DIAGNOSIS_FILE or _is_of_a_diagnosis(path) else None
    return path / DIAGNOSIS_FILE if (path / DIAGNOSIS_FILE).is_file() and not (path / RESULTS_FILE).exists() else None


def load_diagnosis(file: Path) -> Diagnosis:
    return _read(file, Diagnosis)


def find_history(path: Path) -> Path | None:
    """Returns the history file that this path is or holds, if it is not a run's."""
    if path.is_file():
        return path if path.name != RESULTS_FILE and "nights" in _read_json(path) else None
    return path / HISTORY_FILE if (path / HISTORY_FILE).is_file() and not (path / RESULTS_FILE).exists() else None


def load_history(file: Path) -> HistoryRecord:
    return _read(file, HistoryRecord)


def holds_evidence(file: Path) -> bool:
    """Whether the file is a diagnosis's evidence, under its own name or another."""
    return file.is_file() and file.name not in (RESULTS_FILE, DIAGNOSIS_FILE) and "first_run" in _read_json(file)


def load_recording(file: Path) -> Recording:
    with _as_input_error(file):
        return unpack(_read_json(file))


def save_diagnosis(folder: Path, diagnosis: Diagnosis) -> None:
    """Write diagnosis.json and its patches. Those of the diagnosis that it replaces go, unless they were edited."""
    earlier: dict[Path, bytes] = {}
    with contextlib.suppress(InputError):
        earlier = _patches_of(load_diagnosis(folder / DIAGNOSIS_FILE), folder)
    patches = _patches_of(diagnosis, folder)
    for file in (each for each in {**earlier, **patches} if earlier.get(each) != patches.get(each) and each.is_file()):
        if file.read_bytes() == earlier.get(file):
            file.unlink()
        elif file in patches:
            move_aside(file)
    for file, content in patches.items():
        if not file.exists():
            write_atomically(file, content)
    write_atomically(folder / DIAGNOSIS_FILE, diagnosis.as_json(indent=1))


def _patches_of(diagnosis: Diagnosis, folder: Path) -> dict[Path, bytes]:
    return {folder / each.path: each.patch.encode() for each in diagnosis.edits if each.patch}


def save_trial(folder: Path, trial: TrialRecord, machine: Environment) -> None:
    name = hashlib.sha256(repr(trial.key).encode()).hexdigest()[:16]
    write_atomically(folder / _JOURNAL / f"{name}.json", _JournalEntry(machine=machine, trial=trial).as_json())


def save_results(folder: Path, results: Results) -> None:
    """Write results.json and clear the journal, whose trials `results` must hold, as it does after `load_results`."""
    write_atomically(folder / RESULTS_FILE, results.as_json())
    for entry in _journal(folder):
        entry.unlink()
    with contextlib.suppress(OSError):
        (folder / _JOURNAL).rmdir()


def refuse_foreign_files(folder: Path) -> None:
    """Raise if a folder that has no results.json holds anything that a run would overwrite or read."""
    refuse_to_overwrite(folder, (REPORT_FILE, DIAGNOSIS_FILE, TRACEBACKS_FILE, _JOURNAL), "a run")


def _journal(folder: Path) -> list[Path]:
    return sorted((folder / _JOURNAL).glob("?" * 16 + ".json"))


def _is_of_a_diagnosis(file: Path) -> bool:
    """Whether a file holds a diagnosis or its evidence. results.json can be large, so it is not read for this."""
    return file.name != RESULTS_FILE and not {"verdict", "first_run"}.isdisjoint(_read_json(file))


def _read(file: Path, model: type[Model]) -> Model:
    with _as_input_error(file):
        stored = _read_json(file)
        migrate(stored)
        return model.model_validate(stored)


def _read_json(file: Path) -> Any:
    with _as_input_error(file):
        if file.stat().st_size > LARGEST_FILE:
            raise InputError(f"{file} is larger than the limit of {LARGEST_FILE // 2**20} MB")
        data: Any = json.loads(file.read_bytes(), parse_constant=_refuse_constant)
        version = data.get("format") if isinstance(data, dict) else None
        if type(version) is not int:
            raise InputError(f"{file} is not a nanbench results file: it has no format number")
        if version > FORMAT:
            raise InputError(f"{file} has format {version}, and this nanbench reads up to {FORMAT}. Upgrade nanbench")
        return data


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


@contextlib.contextmanager
def _as_input_error(file: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{file} is damaged: {where + ': ' if where else ''}{first['msg']}") from None
    except (ValueError, RecursionError) as error:
        if file.suffix != ".json":
            raise InputError(f"{file} is not JSON. Give the folder of a run, or its {RESULTS_FILE}") from None
        raise InputError(f"{file} is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
