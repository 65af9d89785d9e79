"""What one scenario's trials on one device were run with, and how that differs between two runs."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

from nanbench.redaction.redactor import Redactor
from nanbench.results.base import Record
from nanbench.results.records import OWN_SOURCE, Results, VariantRecord, changed_values
from nanbench.results.verdicts import Study

Aspect = Literal["source", "setting", "libraries", "hardware"]
_PATCH = "patch"


class Difference(NamedTuple):
    aspect: Aspect
    text: str
    variant: str = ""
    """The variant that differs, if it is not the whole scenario."""


class StudySetup(Record):
    source_digest: str
    is_verification: bool = False
    config: dict[str, str]
    variants: dict[str, dict[str, str]]
    """Each variant's changes to the config, with a digest in place of its patch."""
    libraries: dict[str, str]
    hardware: dict[str, str]

    @classmethod
    def of(cls, study: Study, results: Results) -> StudySetup:
        """Returns the study's setup. A merged run has other machines too, so only those that ran its trials count."""
        scenario, trials = study.scenario, (trial for arm in study.arms.values() for trial in arm.trials)
        machines = [
            results.machines[each] for each in sorted({trial.machine for trial in trials} & {*results.machines})
        ]
        # Only a command's trials saw the libraries of its own environment.
        seen = _joined([machine.versions for machine in machines])
        seen = seen if scenario.command else {name: seen[name] for name in scenario.libraries if name in seen}
        parts = [
            {"cpu": each.cpu, "gpu": each.gpu or "none"} if study.device == "cuda" else {"cpu": each.cpu}
            for each in machines or [results.environment]
        ]
        setup = cls(
            source_digest=scenario.source_digest,
            is_verification=scenario.is_verification,
            config=scenario.config,
            variants={name: _changes_of(arm.variant) for name, arm in study.arms.items()},
            libraries=scenario.libraries | seen,
            hardware=_joined(parts),
        )
        return Redactor.of_scenarios([scenario]).record(setup)  # earlier releases stored secrets

    def differences_from(self, earlier: StudySetup) -> Iterator[Difference]:
        if self.source_digest != earlier.source_digest:
            what = "the working folder's files" if self.is_verification else "scenario source"
            yield Difference("source", f"{what} changed")
        yield from (Difference("setting", text) for text in changed_values(earlier.config, self.config))
        for name, now in self.variants.items():
            for text in changed_values(earlier.variants.get(name, now), now):
                is_of_the_patch = text.startswith(f"{_PATCH} ")
                yield Difference("setting", f"{name}'s {'patch changed' if is_of_the_patch else text}", name)
        for text in changed_values(earlier.libraries, self.libraries):
            is_own = text.startswith(f"{OWN_SOURCE} ")
            yield Difference("source", "nanbench's source changed") if is_own else Difference("libraries", text)
        yield from (Difference("hardware", text) for text in changed_values(earlier.hardware, self.hardware))


def _changes_of(variant: VariantRecord) -> dict[str, str]:
    digest = hashlib.sha256(variant.patch.encode()).hexdigest()[:8]
    return variant.changes | {_PATCH: digest} if variant.patch else variant.changes


def _joined(mappings: list[dict[str, str]]) -> dict[str, str]:
    """Returns each key with all the values that it has in any of the mappings."""
    keys = dict.fromkeys(key for each in mappings for key in each)
    return {key: " / ".join(sorted({each[key] for each in mappings if key in each})) for key in keys}
