"""A scenario's share of a report, and the addresses of its parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nanbench.results.records import ExhibitRecord, Results, ScenarioRecord, VariantRecord
from nanbench.results.verdicts import Study, studies

_TAKEN = (
    "content", "overview", "findings", "symptoms", "scenarios", "remedies", "tools", "detectors", "times", "environment"
)  # fmt: skip
"""The ids of the report's own parts."""


@dataclass(frozen=True)
class Section:
    scenario: ScenarioRecord
    studies: list[Study]
    """A study for each device that has trials."""

    @property
    def main(self) -> Study | None:
        """The study that speaks for the scenario: the first whose baseline fails, or else the first."""
        return max(self.studies, key=lambda study: study.baseline.mostly_fails, default=None)

    @property
    def variants(self) -> dict[str, VariantRecord]:
        """The baseline, and the variants that were run on any device."""
        names = {name for study in self.studies for name in study.arms}
        return {variant.name: variant for variant in self.scenario.variants if variant.name in names}

    @property
    def exhibit_titles(self) -> list[str]:
        found = (self.scenario.findings.get(study.device) for study in self.studies)
        return list(dict.fromkeys(exhibit.title for each in found if each for exhibit in each.exhibits))

    @property
    def answered_exhibits(self) -> list[ExhibitRecord]:
        """The questions that the scenario asks of the main study, and answers."""
        found = self.main and self.scenario.findings.get(self.main.device)
        return [exhibit for exhibit in found.exhibits if exhibit.answer] if found else []

    def anchor(self, *parts: object) -> str:
        """Returns the id of the section, or of a part of it."""
        name = self.scenario.name
        return "--".join([f"{name}-scenario" if name in _TAKEN else name, *map(str, parts)])


class SectionGroup(NamedTuple):
    title: str
    description: str
    sections: list[Section]


def groups_of(sections: Sequence[Section]) -> list[SectionGroup]:
    """Returns the sections in groups: the core, those confirmed upstream, real bugs, and the rest. None is empty."""
    core = SectionGroup("The core scenarios", "These are nanbench's headline set.", [])
    confirmed = SectionGroup(
        "Causes confirmed upstream",
        "A maintainer or a merged fix confirmed at least part of each cause. Each page says which part.",
        [],
    )
    released = SectionGroup(
        "Bugs in released libraries",
        "Each runs the release that had the bug. Only the script that drives it is ours.",
        [],
    )
    others = SectionGroup("Other scenarios", "", [])
    for section in sections:
        if section.scenario.core:
            core.sections.append(section)
        elif section.scenario.upstream:
            (released if section.scenario.packages else confirmed).sections.append(section)
        else:
            others.sections.append(section)
    return [group for group in (core, confirmed, released, others) if group.sections]


def sections_of(results: Results) -> list[Section]:
    every = list(studies(results))
    return [Section(each, [study for study in every if study.scenario is each]) for each in results.scenarios]
