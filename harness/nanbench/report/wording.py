"""The sentences and numbers that the report, the terminal and the job summary share."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from nanbench.evidence.causes import Candidate, RootCause
from nanbench.evidence.operations import family_of
from nanbench.evidence.origin import Operand, Origin
from nanbench.evidence.text import figure
from nanbench.evidence.text import listing as listing
from nanbench.evidence.text import plural as plural
from nanbench.evidence.text import scaler_note as scaler_note
from nanbench.results.records import TrialRecord, VariantRecord, Verdict
from nanbench.results.verdicts import Arm

VERDICTS: dict[Verdict, str] = {
    "cures": "no trial failed, and the agent learned",
    "prevents": "no trial failed, but no score shows that the agent learned",
    "stalls": "finite, but the agent scores too low or stands still",
    "masks": "no trial failed, but the value that broke the baseline is still made",
    "delays": "fails later or less often than the baseline, or is still heading for its failure",
    "no_effect": "still fails, with no gain that these seeds can show",
    "inconclusive": "too few seeds or failures, or runs that are too short",
}
LINE_TO_CHANGE, FLAG_TO_CHANGE, ADVICE = "The line to change", "The flag to change", "What to try"
NO_EDIT = "There is no candidate edit."
USERS_LINE = "Your line that leads to it"


def number(value: float | None) -> str:
    """Returns a count or a score, which is written out up to the millions."""
    return "-" if value is None else figure(value, written_out_below=1e7)


def share(count: int, total: int, noun: str) -> str:
    """Returns a phrase such as "3 of 5 seeds"."""
    return f"{count:,} of {plural(total, noun)}"


def first_lines(message: str, most: int = 4) -> str:
    """Returns the start of a message, since an error that prints a tensor can run on for a screen."""
    lines = message.splitlines()
    return "\n".join([*lines[:most], "..."]) if len(lines) > most else message


def interval(arm: Arm) -> str:
    return "-" if arm.interval is None else f"{arm.interval[0]:.0%} to {arm.interval[1]:.0%}"


def median_time(arm: Arm) -> str:
    if not arm.trials:
        return "-"
    if arm.median_time is None:
        budget = arm.study.scenario.budget  # a command's runs may each end sooner
        longest = max(trial.updates for trial in arm.trials) if arm.study.scenario.command else budget
        return f"over {min(budget, longest):,}"
    return number(arm.median_time)


def lead(updates: float) -> str:
    """Returns a detection's distance from the failure."""
    return f"{plural(abs(updates), 'update')} {'early' if updates < 0 else 'late'}" if updates else "same update"


def when(updates: float) -> str:
    """Returns a phrase such as "3 updates before the failure"."""
    distance = f"{plural(abs(updates), 'update')} {'before' if updates < 0 else 'after'}"
    return f"{distance if updates else 'in the same update as'} the failure"


def between(updates: Sequence[int]) -> str:
    """Returns a phrase such as "between updates 17 and 49"."""
    first, last = min(updates), max(updates)
    return f"at update {first:,}" if first == last else f"between updates {first:,} and {last:,}"


def first_sentence(text: str) -> str:
    start, stop, _ = text.partition(". ")
    return start + stop.strip()


def variant(record: VariantRecord) -> str:
    return f"{record.summary} ({record.name})"


def variants_named(text: str, variants: Sequence[VariantRecord]) -> list[VariantRecord]:
    """Returns the variants, other than the baseline, that the text names.

    A name such as "unfused" is an ordinary word too, so it counts only after "of" or "with", or before a colon.
    """
    words = {word.rstrip(".") for word in re.findall(r"[\w.-]+", text)}
    named = {word for word in words if not word.isalpha() or re.search(rf"\b(of|[Ww]ith) {word}\b|\b{word}:", text)}
    return [record for record in variants if record.name in named and record.role != "baseline"]


def place(file: str, line: int) -> str:
    """Returns a short name for a line. A library's keeps its package, so that it is not taken for the user's."""
    path = PurePath(file)
    package = f"{path.parts[0]}/.../" if len(path.parts) > 2 and not path.is_absolute() else ""
    return f"{package}{path.name}:{line}"


def trial_outcome(trial: TrialRecord) -> str:
    if trial.status == "failed":
        return f"failed at update {trial.failed_at:,}{', on a refused value' if trial.refused else ''}"
    where = f" at {trial.exception.place}" if trial.exception and trial.exception.place else ""
    return trial.status if trial.usable else f"{trial.status}{where} ({trial.reason})"


def unusable(arm: Arm) -> str:
    counts = Counter(trial.status for trial in arm.all_trials if not trial.usable)
    return ", ".join(f"{n} skipped" if status == "skipped" else plural(n, status) for status, n in counts.items())


def failures(arm: Arm) -> str:
    return f"{len(arm.failed):,} of {len(arm.trials):,} failed" if arm.trials else "no usable trial"


def offending_elements(origin: Origin) -> str:
    if not origin.shape:
        return f"The result is a single {origin.dtype}"
    array = f"a {origin.dtype} array of shape {origin.shape}"
    if origin.count == 1:
        return f"It is element {origin.element} of {array}"
    return f"It fills {origin.count:,} elements of {array}, of which the first is {origin.element}"


def operand_name(origin: Origin, operand: Operand) -> str:
    """Returns a readable name for an input, which torch's operators call self or other."""
    if origin.op.startswith(("numpy.", "python.")):
        return operand.name
    names = {"self": "input", "other": "other input"}
    if family_of(origin.derivative_op or origin.op) == "div":
        names = {"self": "numerator", "other": "divisor"}
    return names.get(operand.name, operand.name)


def inputs(origin: Origin) -> str:
    """Describe the origin's inputs in one line."""
    parts = []
    for operand in origin.inputs:
        name, count = operand_name(origin, operand), math.prod(operand.shape)
        if count == 0:
            parts.append(f"{name} is empty")
        elif operand.value:
            parts.append(f"{name} = {operand.value}{' (its only element)' if operand.shape and count == 1 else ''}")
        elif operand.low is not None:
            parts.append(f"{name} from {operand.low} to {operand.high}")
    line = "; ".join(parts)
    return f"in its derivative, {line}" if line and origin.phase == "backward" else line


def root_cause(cause: RootCause, how_often: str = "") -> list[tuple[str, str]]:
    """Returns the line or the flag to change, why, and the advice, and then the next best lines."""
    doubt = " The evidence does not single this out." if cause.is_in_doubt else ""
    flag, users = flag_of(cause), cause.users_line
    where = f"`{flag}`, which is used at " if flag else ""
    return [
        ("Root cause", f"{where}{cause.file}:{cause.line}{how_often}. {cause.explanation}{doubt}"),
        (FLAG_TO_CHANGE, flag) if flag else (LINE_TO_CHANGE, cause.code),
        *([(USERS_LINE, f"{users.file}:{users.line}, `{users.text}`")] if users else []),
        (ADVICE, cause.edit),
        *((likelihood(each), f"{_candidate(each)}. {each.reason}") for each in cause.other_lines),
    ]


def flag_of(found: RootCause | Candidate) -> str:
    """Returns the flag with its value, if that is what to change."""
    return str(found.setting) if found.setting and found.setting.is_a_flag else ""


def likelihood(candidate: Candidate) -> str:
    return "Or it may be" if candidate.is_close else "Less likely"


def _candidate(found: Candidate) -> str:
    where = f"{found.file}:{found.line}"
    return f"`{flag}`, which is used at {where}" if (flag := flag_of(found)) else f"{where}, `{found.code}`"


def chain(cause: RootCause) -> list[list[str]]:
    """Returns a row for each link from the root cause to the origin."""

    def size(value: float | None, update: int | None) -> str:
        return "-" if value is None else f"{figure(value)} (update {update:,})"

    held = {"nan": "held NaN", "inf": "held inf"}
    return [
        [
            place(link.file, link.line),
            link.name,
            size(link.early, link.early_update),
            held[link.held] if link.held else size(link.end, link.end_update),
        ]
        for link in cause.chain
    ]
