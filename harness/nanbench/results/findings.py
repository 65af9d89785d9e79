"""Running a scenario's claims and exhibits over its trials."""

import traceback
from collections.abc import Iterator
from pathlib import Path

from nanbench.errors import NotTestable
from nanbench.plugin.claims import Claim, Evidence, Exhibit
from nanbench.plugin.scenario import Scenario
from nanbench.plugin.tracebacks import place_of
from nanbench.results.records import ClaimRecord, ExhibitRecord, Findings
from nanbench.results.verdicts import Study

_PACKAGE = Path(__file__).parents[1]


def examine(scenario: Scenario, study: Study) -> Findings:
    evidence = Evidence(study)
    return Findings(
        trials=study.usable_trials,
        claims=[_test(claim, evidence) for claim in scenario.claims],
        exhibits=list(_exhibits(scenario, evidence)),
    )


def _test(claim: Claim, evidence: Evidence) -> ClaimRecord:
    try:
        holds, text = claim.test(evidence)
    except Exception as error:
        is_broken = not isinstance(error, NotTestable)
        reason = _fault(error) if is_broken else str(error)
        return ClaimRecord(statement=claim.statement, result="not_testable", evidence=reason, is_broken=is_broken)
    return ClaimRecord(statement=claim.statement, result="confirmed" if holds else "refuted", evidence=str(text))


def _exhibits(scenario: Scenario, evidence: Evidence) -> Iterator[ExhibitRecord]:
    for exhibit in scenario.exhibits:
        try:
            rows, caption = [[_cell(cell) for cell in row] for row in exhibit.rows(evidence)], exhibit.caption
            if not rows:
                continue
            answer = _answer(exhibit, evidence)
        except NotTestable:
            continue
        except Exception as error:
            rows, caption, answer = [], _fault(error), ""
        yield ExhibitRecord(
            title=exhibit.title,
            caption=caption,
            columns=list(exhibit.columns),
            rows=rows,
            is_broken=not rows,
            answer=answer,
        )


def _answer(exhibit: Exhibit, evidence: Evidence) -> str:
    try:
        return str(exhibit.answer(evidence)) if exhibit.answer else ""
    except NotTestable as reason:
        return f"This run cannot tell. {reason}"


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _fault(error: Exception) -> str:
    entries = traceback.extract_tb(error.__traceback__)
    # The first call that leaves nanbench enters the scenario's folder.
    folders = (Path(each.filename).parent for each in entries if not Path(each.filename).is_relative_to(_PACKAGE))
    place = next((place_of(error, folder) for folder in folders), "")
    where = f", at {place}" if place else ""
    return f"The scenario's own code failed here: {type(error).__name__}: {error}{where}"
