"""Trials as a table: a pandas DataFrame, or CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pandas as pd

from nanbench.results.detections import usual_order
from nanbench.results.store import load_results
from nanbench.results.verdicts import with_verdicts

if TYPE_CHECKING:
    from nanbench.results.records import Results, TrialRecord

_COLUMNS = {
    "scenario": "string",
    "variant": "string",
    "device": "string",
    "seed": "Int64",
    "status": "string",
    "verdict": "string",
    "score": "Float64",
    "nan_updates": "Int64",
    "nan_env_steps": "Int64",
    "nan_seconds": "Float64",
    "updates": "Int64",
    "env_steps": "Int64",
    "seconds": "Float64",
    "bad_gradient_updates": "Int64",
    "hazard_peak": "Float64",
    "origin_op": "string",
    "origin_file": "string",
    "origin_line": "Int64",
    "origin_phase": "string",
    "root_cause_file": "string",
    "root_cause_line": "Int64",
    "root_cause_fault": "string",
    "reason": "string",
    "exception": "string",
    "machine": "string",
}
# Text that a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_READ_AS_TEXT = r"(?is)^(\s*[=+\-@].*|[\t\r'].*|[\d\s.,:/%$()e+-]+|true|false)$"


def load_trials(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Returns one row per trial, with a `detected_<name>` column for each detector."""
    return trial_table(load_results(folder))


def trial_table(results: Results) -> pd.DataFrame:
    verdicts = {(v.scenario, v.variant, v.device): v.verdict for v in with_verdicts(results).verdicts}
    rows = [
        {**_row(trial), "verdict": verdicts.get((trial.scenario, trial.variant, trial.device))}
        for trial in results.trials
    ]
    detectors = usual_order(name for trial in results.trials for name in trial.detections)
    types = _COLUMNS | {f"detected_{name}": "Int64" for name in detectors}
    return pd.DataFrame({name: pd.Series([row.get(name) for row in rows], dtype=kind) for name, kind in types.items()})


def as_csv(results: Results) -> str:
    """Returns the trials as CSV, with the byte-order mark that Excel needs.

    Text that would not stay text gets a leading apostrophe.
    """
    table = trial_table(results)
    for name in (name for name, kind in _COLUMNS.items() if kind == "string"):
        table[name] = table[name].str.replace(_NOT_READ_AS_TEXT, lambda text: f"'{text[0]}", regex=True)
    return "\ufeff" + table.to_csv(index=False, lineterminator="\r\n")


def _row(trial: TrialRecord) -> dict[str, object]:
    row = {name: getattr(trial, name, None) for name in _COLUMNS}
    row["exception"] = trial.exception and f"{trial.exception.type}: {trial.exception.message}"
    if trial.time_to_nan:
        row |= {f"nan_{name}": value for name, value in trial.time_to_nan}
    if trial.origin:
        row |= {f"origin_{name}": getattr(trial.origin, name) for name in ("op", "file", "line", "phase")}
    if trial.root_cause:
        row |= {f"root_cause_{name}": getattr(trial.root_cause, name) for name in ("file", "line", "fault")}
    return row | {f"detected_{name}": update for name, update in trial.detections.items()}
