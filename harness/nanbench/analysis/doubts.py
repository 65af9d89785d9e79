"""Why a run of a command in which no harm was seen cannot be called healthy."""

from __future__ import annotations

import signal

from nanbench.evidence.outcome import Outcome
from nanbench.evidence.runs import Run


def doubt_about(outcome: Outcome, run: Run) -> str | None:
    """Say why a run in which no harm was seen cannot be called healthy, if it cannot."""
    if crash := outcome.crash:
        process = next(each.process for each in run.observations if each.crash is crash)
        who = "The script" if "." not in process else f"The script's process {process}"
        who = "A task in a pool" if crash.is_task else f"The script's thread {crash.thread}" if crash.thread else who
        is_unexamined = any(each.unwatched or each.is_blind for each in run.observations if each.crash is crash)
        if is_unexamined or crash.speaks_of_a_value:
            return f"{who} died of {crash.first_line}."
        return f"{who} died of something other than a non-finite value: {crash.first_line}."
    if code := run.exit_code:
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return f"The script {how}."
    if left := next((each for each in run.leftovers if each.may_train), None):
        return f"The command ended while its {left.description} was still running, so that was not watched to its end."
    if not run.observations:
        return (
            "Nothing was watched: no Python reported. It must be 3.10 or later, and run without -I, -E or -S. "
            "A launcher that sets PYTHONPATH must add to it, as in PYTHONPATH=src:$PYTHONPATH."
        )
    if outcome.gap:
        return outcome.gap
    if not outcome.updates:
        return "No torch backward() or optimizer step was seen to finish, so there was nothing to judge."
    return None
