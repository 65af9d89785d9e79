"""Ranking nanbench and the tools that people already have, by how often each names a line of the answer key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nanbench.results.records import Place, Tool, TrialRecord
from nanbench.results.verdicts import Study


class Contender(NamedTuple):
    name: str
    reading: str
    """Which of the lines that it shows count, and in which order."""
    tool: Tool | None
    """Its key in a trial's `named_lines`, or None for nanbench."""

    def lines(self, trial: TrialRecord) -> list[Place] | None:
        """Returns the lines that it named, the best first, or None if it was not run."""
        if self.tool:
            return trial.named_lines.get(self.tool)
        cause = trial.root_cause
        return [(cause.file, cause.line), *((each.file, each.line) for each in cause.candidates)] if cause else []


NANBENCH = Contender("nanbench", "The root cause, and then up to two other candidates", None)
# Among equals, nanbench comes last.
CONTENDERS = (
    Contender("The plain traceback", "The lines of the error that ends the run, the innermost first", "traceback"),
    Contender("numpy's warning", "Each line that numpy warns of, the earliest first", "numpy_warning"),
    Contender("`detect_anomaly`", "The lines of its forward traceback, the innermost first", "detect_anomaly"),
    NANBENCH,
)


class Hits(NamedTuple):
    """In how many of a baseline's failures one tool named a line of the answer key."""

    first: int
    anywhere: int
    not_run: int
    failures: int


class ToolScore(NamedTuple):
    """One tool's hits in each of some scenarios."""

    contender: Contender
    hits: list[Hits]

    @property
    def first_in(self) -> int:
        """The number of scenarios in most of whose failures its first line was right."""
        return sum(2 * each.first > each.failures for each in self.hits)

    @property
    def anywhere_in(self) -> int:
        return sum(2 * each.anywhere > each.failures for each in self.hits)

    @property
    def total(self) -> Hits:
        return Hits(*map(sum, zip(*self.hits, strict=True)))


def with_answers(studies: Sequence[Study]) -> list[Study]:
    """Returns the studies that have an answer key, and failures for which the tools' lines were recorded."""
    return [study for study in studies if study.scenario.answer_key.faults and _failures(study)]


def ranked(studies: Sequence[Study]) -> list[ToolScore]:
    scores = (score_of(contender, studies) for contender in CONTENDERS)
    return sorted(scores, key=lambda each: (each.first_in, each.anywhere_in, each.total[:2]), reverse=True)


def score_of(contender: Contender, studies: Sequence[Study]) -> ToolScore:
    return ToolScore(contender, [_hits(contender, study) for study in studies])


def _hits(contender: Contender, study: Study) -> Hits:
    key, answers = study.scenario.answer_key, [contender.lines(trial) for trial in _failures(study)]
    are_right = [[key.is_a_fault(*line) for line in lines or ()] for lines in answers]
    first, anywhere = sum(any(each[:1]) for each in are_right), sum(map(any, are_right))
    return Hits(first, anywhere, answers.count(None), len(answers))


def _failures(study: Study) -> list[TrialRecord]:
    return [trial for trial in study.baseline.failed if trial.named_lines]
