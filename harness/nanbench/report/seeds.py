"""Following one trial: what fired when, and how to repeat it."""

import shlex
from collections.abc import Sequence

from nanbench.report import wording
from nanbench.results.records import TrialRecord, firing_order


def repeat_command(trial: TrialRecord, options: Sequence[str]) -> str:
    which = ["--trial", f"{trial.variant}:{trial.seed}", "--device", trial.device]
    return shlex.join(["nanbench", "reproduce", trial.scenario, *which, *options])


def what_was_contained(trial: TrialRecord) -> str:
    """Returns the start of a phrase on when a contained trial's gradients went bad, or "" for any other trial."""
    if trial.status != "contained" or trial.time_to_nan is None:
        return ""
    what = "gradients stuck at 0 from" if trial.detections.get("gradients") is None else "first bad gradient at"
    return f"{what} update {trial.time_to_nan.updates:,}, "


def firings(trial: TrialRecord) -> list[tuple[str, str]]:
    """Returns each detector that fired, in order, with a phrase that says when."""
    found = []
    for name in firing_order(trial.detections, trial.detection_order):
        update = trial.detections[name] or 0
        failure = "the failure" if trial.refused else "the NaN"
        distance = "" if trial.failed_at is None else f" ({wording.when(update - trial.failed_at, failure)})"
        found.append((name, f"at update {update:,}{distance}"))
    return found
