"""The overview's picture of the whole benchmark: what each remedy did, and how early each check warned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nanbench.plugin.terms import Remedy
from nanbench.probe.detectors.catalogue import ANOMALY_DETECTOR, DETECTORS
from nanbench.report import wording
from nanbench.results.detections import DetectorResult, detector_results, usual_order
from nanbench.results.records import Verdict
from nanbench.results.verdicts import Arm, Study

_BEST_FIRST: tuple[Verdict, ...] = ("cures", "prevents", "masks", "delays", "stalls", "no_effect", "inconclusive")


class Cell(NamedTuple):
    style: str
    text: str
    title: str
    is_noisy: bool = False
    """Whether the check also fired in some of the scenario's cured runs."""


def best_of(study: Study, remedy: Remedy | None) -> Arm | None:
    """Returns the variant that got furthest with a remedy, or with None, the scenario's best other fix."""
    if remedy is None and study.recommended:
        return study.recommended
    arms = (arm for arm in study.arms.values() if arm.variant.remedy == remedy and arm.variant.role == "fix")
    return min(arms, key=lambda arm: _BEST_FIRST.index(arm.verdict or "inconclusive"), default=None)


def check_cells(studies: Sequence[Study]) -> dict[str, dict[str, Cell]]:
    """Returns a cell by check and then by scenario, for nanbench's checks that are in time for some scenario."""
    results = {study.scenario.name: {each.name: each for each in detector_results(study)} for study in studies}
    timely = {name for own in results.values() for name, result in own.items() if _is_mostly_in_time(result)}
    return {
        check: {scenario: _cell(own[check]) for scenario, own in results.items() if check in own}
        for check in usual_order(timely & {ANOMALY_DETECTOR, *DETECTORS})
    }


def _is_mostly_in_time(result: DetectorResult) -> bool:
    return 2 * len(result.caught) > result.failures


def _cell(result: DetectorResult) -> Cell:
    caught = f"{result.name} caught {wording.share(len(result.caught), result.failures, 'failure')} in time"
    if not _is_mostly_in_time(result):
        return Cell("missed", "·", caught)
    lead = max(0, -(result.median_offset or 0))
    title = f"{caught}, typically {wording.when(-lead)}"
    if result.false_alarms:
        title += f", and fired in {wording.share(result.false_alarms, result.cured_runs, 'cured run')}"
    text = f"{lead / 1000:.0f}k" if lead >= 1000 else wording.number(lead)
    return Cell("far" if lead >= 10 else "near" if lead else "just", text, title, result.false_alarms > 0)
