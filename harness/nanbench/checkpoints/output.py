"""A survey as lines of text and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from nanbench.checkpoints.inspection import Checkpoint
from nanbench.checkpoints.judge.rules import Kind
from nanbench.checkpoints.survey import Survey, SurveyedRun

_MOST_LISTED = {Kind.POISONED: 40, Kind.FROZEN: 20, Kind.LARGE: 20, Kind.UNREAD: 10, Kind.NOTE: 8}


def as_json(survey: Survey) -> str:
    document = {
        "format": 1,
        "checkpoints": [
            {"verdict": checkpoint.verdict, "poisoned": checkpoint.poisoned, **asdict(checkpoint)}
            for checkpoint in survey.checkpoints
        ],
        "unreadable": [{"path": failure.path, "error": failure.error} for failure in survey.unreadable],
        "runs": [asdict(run) for run in survey.runs],
        "passed_over": survey.passed_over,
    }
    return json.dumps(document, indent=2, allow_nan=False, default=str)


def as_lines(survey: Survey) -> Iterator[str]:
    for checkpoint in survey.checkpoints:
        yield from map(one_line, _checkpoint_lines(checkpoint))
    for run in survey.runs:
        yield ""
        yield from map(one_line, _run_lines(run))


def one_line(text: str) -> str:
    """Returns the text without control characters, so that a name from a file cannot forge a line of the report."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _checkpoint_lines(checkpoint: Checkpoint) -> Iterator[str]:
    size = f"{_counted(checkpoint.tensors, 'tensor')}, {_counted(checkpoint.values, 'value')}"
    yield f"{checkpoint.path}: {checkpoint.verdict} ({checkpoint.format}, {size})"
    for kind, most in _MOST_LISTED.items():
        findings = [finding for finding in checkpoint.findings if finding.kind is kind]
        for finding in findings[:most]:
            owner = f" (for {finding.parameter})" if finding.parameter else ""
            yield f"  {kind:<8}  {finding.name}{owner}: {finding.detail}"
        if len(findings) > most:
            yield f"  {kind:<8}  and {len(findings) - most:,} more, which --json lists"
    if checkpoint.verdict == "partly read":
        yield "  What is marked unread was not inspected. --trust may reach it, by running the file's code."


def _run_lines(run: SurveyedRun) -> Iterator[str]:
    yield f"In {run.folder}, ordered by {run.order}:"
    if run.first_poisoned:
        yield f"  first poisoned: {run.first_poisoned}"
    if run.last_clean and run.last_clean != run.last_good:
        yield f"  last without warnings: {run.last_clean}"
    yield f"  last good: {run.last_good or 'none'}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
