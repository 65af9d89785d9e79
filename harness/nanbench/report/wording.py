"""The sentences and numbers that the report, the terminal and the job summary share."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from nanbench.probe.data.causes import RootCause
from nanbench.probe.data.origin import Operand, Origin, family_of
from nanbench.results.detections import first_to_fire
from nanbench.results.records import TrialRecord, Verdict
from nanbench.results.verdicts import FEWEST_TRIALS, Arm, Study

VERDICTS: dict[Verdict, str] = {
    "cures": "no trial failed, and the agent learned",
    "stalls": "finite, but the agent did not learn within the budget",
    "masks": "no trial failed, but bad gradients still arise or the hazard passes its limit",
    "delays": "still fails, but later or less often than the baseline",
    "no_effect": "still fails, with no gain that these seeds can show",
    "inconclusive": f"fewer than {FEWEST_TRIALS} usable trials, or the baseline did not fail",
}


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if value != 0 and not 1e-3 <= abs(value) < 1e7:
        return f"{value:.2g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def plural(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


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
        return f"over {arm.study.scenario.budget:,}"
    return number(arm.median_time)


def lead(updates: float) -> str:
    """Returns a detection's distance from the NaN."""
    return "same update" if updates == 0 else f"{number(abs(updates))} {'early' if updates < 0 else 'late'}"


def trial_outcome(trial: TrialRecord) -> str:
    if trial.status == "failed":
        return f"failed at update {trial.failed_at}"
    return trial.status if trial.usable else f"{trial.status} ({trial.reason})"


def unusable(arm: Arm) -> str:
    counts = Counter(trial.status for trial in arm.all_trials if not trial.usable)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def offending_elements(origin: Origin) -> str:
    if not origin.shape:
        return f"The result is a single {origin.dtype}"
    first = f"element {origin.element}" if origin.count == 1 else f"{origin.count:,} elements, from {origin.element},"
    return f"It is {first} of a {origin.dtype} array of shape {origin.shape}"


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


def root_cause(cause: RootCause, share: str = "") -> list[tuple[str, str]]:
    """Returns the line to change, why, and the edit, with any other line that the evidence fits."""
    doubt = " The evidence does not single out this line." if cause.candidates else ""
    return [
        ("Root cause", f"{cause.file}:{cause.line}{share}. {cause.explanation}{doubt}"),
        ("The line to change", cause.code),
        ("The edit", cause.edit),
        *(("Or it may be", f"{each.file}:{each.line}, `{each.code}`. {each.reason}") for each in cause.candidates),
    ]


CHAIN_COLUMNS = ["Value", "Early", "At the end"]


def chain(cause: RootCause) -> list[list[str]]:
    """Returns a row for each link from the root cause to the origin."""

    def size(value: float | None, update: int | None) -> str:
        return "-" if value is None else f"{number(value)} (update {update:,})"

    held = {"nan": "held NaN", "inf": "held inf"}
    return [
        [
            f"{PurePath(link.file).name}:{link.line}",
            link.name,
            size(link.early, link.early_update),
            held[link.held] if link.held else size(link.end, link.end_update),
        ]
        for link in cause.chain
    ]


def verdict_table(study: Study) -> tuple[list[str], list[list[str]]]:
    columns = ["Variant", "Verdict", "Failed", "95% interval", "Median update", f"Median {study.scenario.score_name}"]
    rows = [
        [
            name,
            arm.verdict or f"({arm.variant.role})",
            f"{len(arm.failed)}/{len(arm.trials)}" + (f" (+{unusable(arm)})" if unusable(arm) else ""),
            interval(arm),
            median_time(arm),
            number(arm.median_score),
        ]
        for name, arm in study.arms.items()
    ]
    return columns, rows


def headline(study: Study) -> list[tuple[str, str]]:
    """Returns what broke, where, what would have caught it and what to do, each only if the trials say."""
    answers = [("What broke", _what_broke(study))]
    if study.root_causes and (cause := study.root_causes[0][0].root_cause):
        share = f" ({len(study.root_causes[0])} of {plural(len(study.baseline.failed), 'failure')})"
        # The edit is left to the fixes, which have been run.
        answers += [each for each in root_cause(cause, share) if each[0] != "The edit"]
    if study.baseline.failed:
        line = next((trials[0].origin.code for trials in study.origins if trials[0].origin), "")
        line = "" if ("The line to change", line) in answers else line
        answers += [("Where", _where(study)), ("The line", line), ("First warning", _first_warning(study))]
    if study.baseline.mostly_fails:
        answers += [("What to do", _what_to_do(study)), ("What does not work", _what_does_not_work(study))]
    return [(label, sentence) for label, sentence in answers if sentence]


def _what_broke(study: Study) -> str:
    baseline = study.baseline
    if not baseline.trials:
        reasons = [trial.reason for trial in baseline.all_trials if trial.reason]
        return f"No baseline trial was usable{f' ({unusable(baseline)}): {reasons[0]}' if reasons else '.'}"
    count = f"{len(baseline.failed)} of {plural(len(baseline.trials), 'seed')}"
    if not baseline.mostly_fails:
        budget = plural(study.scenario.budget, "update")
        return f"The failure was not reproduced: the baseline failed on {count} in {budget}."
    times = [trial.failed_at or 0 for trial in baseline.failed]
    when = (
        f"at update {times[0]:,}" if min(times) == max(times) else f"between updates {min(times):,} and {max(times):,}"
    )
    return f"The baseline went non-finite on {count}, {when}."


def _where(study: Study) -> str:
    if not study.origins:
        notes = [trial.replay.note for trial in study.baseline.failed if trial.replay and trial.replay.note]
        return f"No origin was established. {notes[0] if notes else ''}".strip()
    trials = study.origins[0]
    origin = trials[0].origin
    assert origin is not None
    share = f"{len(trials)} of {plural(len(study.baseline.failed), 'failure')}"
    return f"{origin} ({share})."


def _first_warning(study: Study) -> str:
    first = first_to_fire(study)
    if first is None:
        return ""
    offset = statistics.median(first.offsets)
    when = f"a median of {plural(-offset, 'update')} before the NaN" if offset < 0 else "in the same update as the NaN"
    alarms = (
        f" It also fired in {first.false_alarms} of {plural(first.cured_runs, 'cured run')}."
        if first.false_alarms
        else ""
    )
    hazard = study.scenario.hazard
    what = f" ({hazard.name} above {number(hazard.alarm)})" if hazard and first.name == "hazard" else ""
    return f"The {first.name} detector{what} fired first, {when}.{alarms}"


def _what_to_do(study: Study) -> str:
    best, scenario = study.recommended, study.scenario
    if best is None:
        workarounds = [arm.variant.name for arm in study.cures]
        if workarounds:
            return f"No fix in this run cures it. The workaround {listing(workarounds)} avoids it."
        if len(study.baseline.trials) < FEWEST_TRIALS:
            return f"A verdict needs at least {FEWEST_TRIALS} seeds."
        return "No fix in this run cures it." if len(study.arms) > 1 else "No fix was run."
    random = "" if scenario.random_score is None else f", against {number(scenario.random_score)} for a random policy"
    return (
        f"{best.variant.summary} ({best.variant.name}). None of {plural(len(best.trials), 'seed')} failed, and the "
        f"median {scenario.score_name} was {number(best.median_score)}{random}."
    )


def _what_does_not_work(study: Study) -> str:
    labels = {
        "no_effect": "No effect",
        "delays": "Only delays it",
        "masks": "Only masks it",
        "stalls": "Does not learn within the budget",
    }
    groups = {label: [name for name, arm in study.arms.items() if arm.verdict == v] for v, label in labels.items()}
    return " ".join(f"{label}: {listing(names)}." for label, names in groups.items() if names)
