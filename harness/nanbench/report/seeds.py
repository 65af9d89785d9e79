"""Following one trial: what fired when, and how to repeat it."""

import shlex
from collections.abc import Sequence

from nanbench.report import wording
from nanbench.report.sections import Section
from nanbench.results.detections import firing_order
from nanbench.results.records import TrialRecord


def repeat_command(trial: TrialRecord, section: Section) -> str:
    """Returns the command that runs only this trial, or "" if its variant has been changed since."""
    which = ["--trial", f"{trial.variant}:{trial.seed}"]
    command, options = section.scenario.command, section.scenario.options
    if not (command and command.is_verification):
        return shlex.join(["nanbench", "reproduce", trial.scenario, *which, "--device", trial.device, *options])
    own = section.variants[trial.variant].options
    if own is None:
        return ""
    return f"{shlex.join(['nanbench', 'verify', *own, *which, *options])} -- {command.line}"


def tracebacks_of(trials: Sequence[TrialRecord]) -> str:
    """Returns the traceback or last output of each unusable trial that has one, under a heading."""
    return "\n".join(
        f"== {trial.scenario} {trial.variant} on {trial.device}, seed {trial.seed}: {wording.trial_outcome(trial)}\n"
        f"{trial.exception.traceback}"
        for trial in trials
        if trial.exception and not trial.usable
    )


def what_was_contained(trial: TrialRecord) -> str:
    """Returns the start of a phrase on when a contained trial's gradients went bad, or "" for any other trial."""
    if trial.status != "contained" or trial.time_to_nan is None:
        return ""
    if trial.detections.get("gradients") is not None:
        what = "first bad gradient at"
    elif trial.detections.get("loss") == trial.time_to_nan.updates:
        what = "first bad loss at"
    elif trial.held_back_updates:
        what = "first held back by a guard at"
    else:
        what = "gradients stuck at 0 from"
    return f"{what} update {trial.time_to_nan.updates:,}, "


def firings(trial: TrialRecord) -> list[tuple[str, str]]:
    """Returns each detector that fired, in order, with a phrase that says when."""
    found = []
    for name in firing_order(trial.detections, trial.detection_order):
        update = trial.detections[name] or 0
        distance = "" if trial.failed_at is None else f" ({wording.when(update - trial.failed_at)})"
        found.append((name, f"at update {update:,}{distance}"))
    return found
