"""A fix as a before and after, and whether the traced root cause agrees with the scenario's answer key."""

from __future__ import annotations

from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from nanbench.evidence.causes import RootCause
from nanbench.plugin.pins import pins_in
from nanbench.report.wording import listing, place, share
from nanbench.results.records import AnswerKey, MarkedStatement, ScenarioRecord, VariantRecord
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
        return Change(True, _where(faults), before, after)
    if releases := releases_of(scenario, variant):
        return releases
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
    key = study.scenario.answer_key
    causes = [trial.root_cause for trials in study.root_causes for trial in trials if trial.root_cause]
    if not key.faults or not causes:
        return None
    agreeing = sum(key.is_a_fault(cause.file, cause.line) for cause in causes)
    count = share(agreeing, len(causes), "traced failure")
    if key.is_a_fault(causes[0].file, causes[0].line):
        return Agreement("agrees", f"The tracer named the line that the scenario marks as its fault, in {count}.")
    marked, traced = _places(key.faults), place(causes[0].file, causes[0].line)
    sentence = f"The scenario marks {marked} as its fault. The tracer, which never reads the mark, named {traced}"
    sentence += f", and the marked line in {count}." if agreeing else "."
    if passed := [mark for mark in key.faults if any(mark.holds(link.file, link.line) for link in causes[0].chain)]:
        way = f"The value goes from there through {_places(passed)} to the failure."
        return Agreement("leads_through", f"{sentence} {way}")
    return Agreement("differs", f"{sentence} {_relation(key, causes[0])}".strip())


def _places(marks: list[MarkedStatement]) -> str:
    return listing([place(mark.excerpt.file, mark.excerpt.line) for mark in marks])


def _relation(key: AnswerKey, cause: RootCause) -> str:
    if any(key.is_a_fault(each.file, each.line) for each in cause.candidates):
        return "The marked line was given as another candidate."
    traced = cause.excerpt and (cause.excerpt.file, cause.excerpt.function)
    if any(traced == (mark.excerpt.file, mark.excerpt.function) for mark in key.faults):
        return "Both lines are in the same function."
    return ""


def releases_of(scenario: ScenarioRecord, variant: VariantRecord) -> Change | None:
    """Returns the pins that a variant replaces and its own, if they are all that it changes."""
    if not scenario.command or variant.changes.keys() != {"packages"}:
        return None
    own = pins_in(filter(None, variant.changes["packages"].split(",")))
    replaced = [pin for pin in pins_in(scenario.packages) if pin.name in dict(own)]
    return Change(False, "", list(map(str, replaced)), list(map(str, own)))


def _where(marks: list[MarkedStatement]) -> str:
    """Returns the marks' places, with each file named once."""
    by_file = groupby((mark.excerpt for mark in marks), key=lambda excerpt: excerpt.file)
    return ", ".join(f"{file}:{', '.join(str(each.line) for each in excerpts)}" for file, excerpts in by_file)


def _lines(marks: list[MarkedStatement]) -> list[str]:
    return [line for mark in marks for line in mark.code.splitlines()]
