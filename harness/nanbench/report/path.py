"""The steps from a value's birth to the harm that it did."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from nanbench.evidence.origin import PHASES, Origin, PathStep
from nanbench.report.wording import first_lines, listing
from nanbench.results.detections import firing_order, first_non_finite
from nanbench.results.diagnosis import Diagnosis
from nanbench.results.records import ErrorRecord, TrialRecord

_SPOILED = {"weights": "the weights", "optimizer_state": "the optimizer's state"}
_NOT_OPERATIONS = ("python", "input")
"""What the tracer records for a plain assignment, and for a value's arrival in torch."""


class PathLine(NamedTuple):
    """The operations that the value went through on one line."""

    first: PathStep
    operations: list[str]
    """The operations' names. The list is empty where the value only arrived, or was handed on."""
    value: str
    """The value after the last operation."""
    phase: str


def path_lines(origin: Origin) -> list[PathLine]:
    """Returns the birth, and then each line that the value passed."""
    birth = PathStep(origin.op, origin.file, origin.line, origin.code, origin.phase, origin.update, origin.value)
    by_line = itertools.groupby(origin.path, key=lambda s: (s.file, s.line, s.phase, s.update, s.inferred))
    return [
        PathLine(
            steps[0],
            [step.op for step in steps if step.op not in _NOT_OPERATIONS],
            steps[-1].value.replace("nan", "NaN"),
            PHASES[steps[0].phase],
        )
        for steps in [[birth], *(list(steps) for _, steps in by_line)]
    ]


def note_on_earlier_value(trial: TrialRecord) -> str:
    """Returns a sentence if a check met a non-finite value before the origin's update, and otherwise nothing."""
    born, first = trial.origin.update if trial.origin and trial.origin.is_birth else 0, first_non_finite(trial)
    if not (first and first.update < born):
        return ""
    return f"The first non-finite value, which `{first.detector}` met at update {first.update:,}, is not on this path."


def harm_in_diagnosis(diagnosis: Diagnosis) -> list[str]:
    if diagnosis.harm and diagnosis.harm.kind in ("crash", "refused", "stopped"):
        return [diagnosis.summary, *_raised(diagnosis.exception)]
    return [diagnosis.summary]


def failure_in_trial(trial: TrialRecord) -> list[str]:
    names = sorted(name for name, norm in trial.gradient_pattern.items() if isinstance(norm, str))
    events = _SPOILED | {"gradients": f"the gradients (of {listing(names, most=3)})" if names else "the gradients"}
    fired = [name for name in firing_order(trial.detections, trial.detection_order) if name in events]
    sentences = []
    for update, together in itertools.groupby(fired, key=trial.detections.get):
        sentences.append(f"At update {update:,}, {listing([events[name] for name in together])} became non-finite.")
    if not fired or trial.detections[fired[0]] != trial.failed_at:
        sentences.insert(0, f"The run failed at update {trial.failed_at:,}.")
    return [*sentences, *_raised(trial.exception)]


def _raised(error: ErrorRecord | None) -> list[str]:
    return [f"It then raised {error.type}: {first_lines(error.message, 1)}"] if error else []
