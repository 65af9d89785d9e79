"""A diagnosis in about a dozen lines, for the terminal and for notices. The page has the rest."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePath

from rich.cells import cell_len

from nanbench.evidence.causes import RootCause
from nanbench.evidence.edits import Edit
from nanbench.evidence.text import figure
from nanbench.report import code, wording
from nanbench.report.diagnosis import FOUND_BY, kept_files, resuming, saved_files
from nanbench.results.diagnosis import Diagnosis

_MOST_CHANGED_LINES, _MOST_LINKS = 6, 2


def answer(diagnosis: Diagnosis) -> list[str]:
    """Returns the paragraphs that say what happened, where, and what may mend it."""
    cause, warnings, error = diagnosis.root_cause, diagnosis.warnings, diagnosis.exception
    # An error that only follows a harm is the page's to explain.
    is_the_harm = not (cause and diagnosis.harm) or diagnosis.harm.kind == "crash"
    why = _labelled([(f"The {error.type}", error.reason)]) if error and is_the_harm else []
    if cause:
        found = [*_about_the_cause(diagnosis, cause), *why, _first_edit(diagnosis, cause)]
        warnings = [each for each in warnings if each.kind != "headroom"]  # that has come to pass
    else:
        found = [*why, *_without_a_cause(diagnosis)]
    files = [("Kept", kept_files(diagnosis)), ("To resume", resuming(diagnosis) if diagnosis.resume_from else "")]
    remarks = [*(("Warning", each.message) for each in warnings), *files, *(("Note", note) for note in diagnosis.notes)]
    return [_from_here(diagnosis, each) for each in (diagnosis.summary, *found, *_labelled(remarks))]


def what_is_known(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    """Returns the paragraphs that are worth saying while the script still runs, each after what makes it news."""
    cause, origin = diagnosis.root_cause, diagnosis.origin
    found = _about_the_cause(diagnosis, cause) if cause else [f"Where: {origin}."] if origin else []
    known = [(text, _from_here(diagnosis, text)) for text in (*found, *_labelled([("To resume", resuming(diagnosis))]))]
    # These change with each checkpoint, and are said only once.
    files = (("Saved", saved_files(diagnosis)), ("Kept", kept_files(diagnosis)))
    return known + [(label, f"{label}: {text}") for label, text in files if text]


def _labelled(sentences: list[tuple[str, str]]) -> list[str]:
    return [f"{label}: {text}" for label, text in sentences if text]


def _from_here(diagnosis: Diagnosis, text: str) -> str:
    """Returns the text with each of the user's lines named from the working folder."""
    return re.sub(rf"(?<!\S){re.escape(diagnosis.folder)}/(?=[^:\n]+:\d)", "", text) if diagnosis.folder else text


def _about_the_cause(diagnosis: Diagnosis, cause: RootCause) -> list[str]:
    users = cause.users_line
    others = [
        f"{wording.flag_of(each) or f'{each.file}:{each.line}'}{'' if each.is_close else ' (less likely)'}"
        for each in cause.other_lines
    ]
    sentences = [
        (wording.USERS_LINE, f"{users.file}:{users.line}, `{users.text}`" if users else ""),
        ("From there", _way_to_the_origin(diagnosis, cause)),
        ("Or it may be", f"{' or '.join(others)}." if others else ""),
    ]
    return [_quoted_line(diagnosis, cause), *_labelled(sentences)]


def _quoted_line(diagnosis: Diagnosis, cause: RootCause) -> str:
    """Returns the line or the flag to change, with a mark under the value and the explanation below that."""
    where, flag = f"{cause.file}:{cause.line}", wording.flag_of(cause)
    if flag:
        command = shlex.join(diagnosis.command)
        number, text = "", command if flag in command else flag
        where, start, end = f"the flag that is used at {where}", text.index(flag), text.index(flag) + len(flag)
    elif cause.excerpt and cause.excerpt.lines:
        line, text, start, end = code.marked_line(cause.excerpt, cause.name, diagnosis.origin)
        number, where = str(line), f"{cause.file}:{line}"
    else:
        number, text, start, end = str(cause.line), cause.code, 0, len(cause.code)
    margin = " " * len(number)
    mark = " " * cell_len(text[:start]) + "^" * max(1, cell_len(text[start:end]))
    return f"{margin}--> {where}\n{number} | {text}\n{margin} | {mark}\n{margin} = {cause.explanation}"


def _way_to_the_origin(diagnosis: Diagnosis, cause: RootCause) -> str:
    origin = diagnosis.origin
    clauses: dict[str, str] = {}
    for link in cause.chain[1:]:
        held = {"nan": "held NaN", "inf": "held inf"}.get(link.held or "")
        state = held or (link.end is not None and link.end != cause.chain[0].end and f"reached {figure(link.end)}")
        if state:
            clauses.setdefault(state, f"`{link.name}` {state} at {wording.place(link.file, link.line)}")
    way = list(clauses.values())
    way = way if len(way) <= _MOST_LINKS else [way[0], way[-1]]
    if origin:
        return f"{', '.join([*way, f'and then {origin}' if way else str(origin)])}."
    is_refused = diagnosis.harm is not None and diagnosis.harm.kind == "refused"
    why = diagnosis.why_no_origin if is_refused else f"The origin is not established. {diagnosis.why_no_origin}"
    return f"{wording.listing(way)}. {why}".strip() if way else why.strip()


def _first_edit(diagnosis: Diagnosis, cause: RootCause) -> str:
    if not diagnosis.edits:
        return f"{wording.ADVICE}: {cause.edit} {wording.NO_EDIT}"
    edit, count = diagnosis.edits[0], len(diagnosis.edits)
    which = f"Candidate 1 of {count}" if count > 1 else "A candidate"
    lines = list(_changed_lines(edit, cause))
    if len(lines) > _MOST_CHANGED_LINES:
        lines[_MOST_CHANGED_LINES - 1 :] = [f"   and {len(lines) - _MOST_CHANGED_LINES + 1} more lines"]
    return "\n".join([f"{which}, not yet tried: {edit.summary}.", *lines])


def _changed_lines(edit: Edit, cause: RootCause) -> Iterator[str]:
    if edit.flag:
        yield from (f" - {edit.flag}", f" + {edit.new_flag}")
        return
    header, _, *lines = edit.patch.split("\n")
    file = header.removeprefix("--- a/").rstrip("\t")
    if not PurePath(cause.file).match(file):
        yield f"  --> {file}"
    old = new = 0
    for line in lines:
        if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
            old, new = int(hunk[1]), int(hunk[2])
            continue
        sign = line[:1]
        if sign in ("-", "+"):
            yield f"{old if sign == '-' else new} {sign} {line[1:].strip()}"
        old, new = old + (sign in (" ", "-")), new + (sign in (" ", "+"))


def _without_a_cause(diagnosis: Diagnosis) -> list[str]:
    found = []
    if origin := diagnosis.origin:
        found += [("Where", f"{origin}."), ("The line", origin.code), ("Inputs", wording.inputs(origin))]
        found.append(("How it was found", FOUND_BY.get(diagnosis.found_by, "")))
    elif diagnosis.harm and diagnosis.harm.kind == "refused":
        found.append(("Where", diagnosis.why_no_origin))
    elif diagnosis.why_no_origin:
        found.append(("Where", f"Not established. {diagnosis.why_no_origin}"))
    found += [("A suspect", f"{each}. It was not shown to have caused the harm.") for each in diagnosis.suspects]
    if diagnosis.remedy:  # version 0.1.0 stored no root cause
        found.append(("What to do", diagnosis.remedy.advice))
    return _labelled([*found, ("Saved", saved_files(diagnosis))])
