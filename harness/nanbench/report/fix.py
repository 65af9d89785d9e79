"""A fix as a before and after, and whether the traced root cause agrees with the scenario's answer key."""

from __future__ import annotations

from itertools import pairwise
from typing import Literal, NamedTuple

from nanbench.evidence.causes import RootCause
from nanbench.report.wording import listing, place, share
from nanbench.results.records import MarkedStatement, ScenarioRecord, VariantRecord
from nanbench.results.verdicts import Study


class Change(NamedTuple):
    """The lines before and after a fix. They are statements if `is_code`, and otherwise settings."""

    is_code: bool
    where: str
    before: list[str]
    after: list[str]

    @property
    def diff(self) -> str:
        return "\n".join([*(f"- {line}" for line in self.before), *(f"+ {line}" for line in self.after)])


class Agreement(NamedTuple):
    result: Literal["agrees", "leads_through", "differs"]
    sentence: str

    @property
    def tag(self) -> str:
        verb = {"agrees": "agrees with", "leads_through": "leads through", "differs": "differs from"}[self.result]
        return f"{verb} the marked line"


def change_of(scenario: ScenarioRecord, variant: VariantRecord) -> Change:
    """Returns the marked statements for the scenario's own fix, and the changed settings for any other variant."""
    faults, fixes = scenario.answer_key.faults, scenario.answer_key.fixes
    before, after = _lines(faults), _lines(fixes)
    if variant is scenario.own_fix and before and after and before != after:
        return Change(True, ", ".join(f"{mark.excerpt.file}:{mark.excerpt.line}" for mark in faults), before, after)
    if scenario.command and variant.changes.keys() == {"arguments"}:
        return Change(False, "", [scenario.command.line], [f"{scenario.command.line} {variant.changes['arguments']}"])
    if scenario.command and variant.changes.keys() == {"command"}:
        return Change(False, "", [scenario.command.line], [variant.changes["command"]])
    keys = sorted(variant.changes)
    old, new = ([f"{key}={values.get(key, '')}" for key in keys] for values in (scenario.config, variant.changes))
    return Change(False, "", old, new)


def diff_lines(text: str) -> list[tuple[str, str]]:
    """Returns each line of a patch or of a change, after its kind: "+", "-", " " for context, or "@" for any other."""
    lines = text.removesuffix("\n").split("\n")
    names = {row for row, (one, two) in enumerate(pairwise(lines)) if (one[:4], two[:4]) == ("--- ", "+++ ")}
    return [
        (line[0] if line[:1] in ("+", "-", " ") and names.isdisjoint((row, row - 1)) else "@", line)
        for row, line in enumerate(lines)
    ]


def agreement(study: Study) -> Agreement | None:
    """Compares the commonest root cause with the answer key. Returns None if either is missing."""
    marks = study.scenario.answer_key.faults
    causes = [trial.root_cause for trials in study.root_causes for trial in trials if trial.root_cause]
    if not marks or not causes:
        return None
    agreeing = sum(_is_marked(marks, cause.file, cause.line) for cause in causes)
    count = share(agreeing, len(causes), "traced failure")
    if _is_marked(marks, causes[0].file, causes[0].line):
        return Agreement("agrees", f"The tracer named the line that the scenario marks as its fault, in {count}.")
    marked = listing([place(mark.excerpt.file, mark.excerpt.line) for mark in marks])
    traced = place(causes[0].file, causes[0].line)
    sentence = f"The scenario marks {marked} as its fault. The tracer, which never reads the mark, named {traced}"
    sentence += f", and the marked line in {count}." if agreeing else "."
    if any(_is_marked(marks, link.file, link.line) for link in causes[0].chain):
        return Agreement("leads_through", f"{sentence} The value goes from there through {marked} to the failure.")
    return Agreement("differs", f"{sentence} {_relation(marks, causes[0])}".strip())


def _relation(marks: list[MarkedStatement], cause: RootCause) -> str:
    if any(_is_marked(marks, each.file, each.line) for each in cause.candidates):
        return "The marked line was given as another candidate."
    traced = cause.excerpt and (cause.excerpt.file, cause.excerpt.function)
    if any(traced == (mark.excerpt.file, mark.excerpt.function) for mark in marks):
        return "Both lines are in the same function."
    return ""


def _is_marked(marks: list[MarkedStatement], file: str, line: int) -> bool:
    return any(mark.holds(file, line) for mark in marks)


def _lines(marks: list[MarkedStatement]) -> list[str]:
    return [line for mark in marks for line in mark.code.splitlines()]
