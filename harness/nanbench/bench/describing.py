"""Describing a scenario as the record that is stored with its trials."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

from nanbench.bench.answer_key import read_answer_key
from nanbench.bench.command_setup import CommandSetup
from nanbench.bench.environment import library_versions, own_versions
from nanbench.files import escaped
from nanbench.plugin.command import Command
from nanbench.plugin.registry import Plugin
from nanbench.plugin.scenario import Hazard
from nanbench.plugin.settings import spell
from nanbench.plugin.terms import BASELINE
from nanbench.probe.detectors.catalogue import DETECTORS
from nanbench.redaction.redactor import Redactor
from nanbench.results.records import (
    AnswerKey,
    CommandRecord,
    HazardRecord,
    ScenarioRecord,
    UpstreamRecord,
    VariantRecord,
)


def describe(
    plugin: Plugin, settings: dict[str, Any], options: list[str], setup: CommandSetup | None
) -> tuple[ScenarioRecord, Redactor]:
    """Returns the record without its secrets, and a redactor that knows them."""
    whole = _record(plugin, settings, options, setup)
    redactor = Redactor.of_scenarios([whole])
    record = redactor.record(whole)
    # Trials that differ only in what is hidden must not stand in for one another.
    hidden = [before for before, after in zip(_choices(whole), _choices(record), strict=True) if before != after]
    digest = hashlib.sha256(repr((whole.source_digest, hidden)).encode()).hexdigest()[:16]
    return (record.model_copy(update={"source_digest": digest}) if hidden else record), redactor


def _choices(record: ScenarioRecord) -> list[object]:
    return [record.config, *((variant.changes, variant.patch) for variant in record.variants)]


def _record(plugin: Plugin, settings: dict[str, Any], options: list[str], setup: CommandSetup | None) -> ScenarioRecord:
    scenario = plugin.scenario
    config = scenario.config_for(BASELINE, settings)
    unused = [*([] if scenario.hazard else ["hazard"]), *(["policy_output"] if setup else [])]
    detectors = {name: text for name, text in DETECTORS.items() if name not in unused}
    patches = {name: patch.text for name, patch in setup.patches.items()} if setup else {}
    return ScenarioRecord(
        name=plugin.name,
        title=scenario.title,
        symptom=scenario.symptom,
        source_digest=_digest(plugin, setup),
        config={key: escaped(spell(value)) for key, value in dataclasses.asdict(config).items()},
        budget=config.budget or 1,
        variants=[
            VariantRecord(
                name=variant.name,
                role=variant.role,
                summary=variant.summary,
                changes={key: escaped(spell(value)) for key, value in variant.changes.items()},
                remedy=variant.remedy,
                hazard_is_harmless=variant.hazard_is_harmless,
                patch=patches.get(variant.name, ""),
            )
            for variant in scenario.all_variants
        ],
        learned_score=scenario.learned_score,
        score_name=scenario.score_name,
        hazard=_describe_hazard(scenario.hazard) if scenario.hazard else None,
        detectors=detectors | dict(scenario.detectors),
        own_detectors=list(scenario.detectors),
        source=scenario.source,
        source_url=scenario.source_url,
        answer_key=AnswerKey() if setup else read_answer_key(plugin.source),
        options=list(map(escaped, options)),
        reconstruction=scenario.reconstruction,
        core=plugin.source.is_core,
        upstream=UpstreamRecord(**dataclasses.asdict(scenario.upstream)) if scenario.upstream else None,
        differences=list(scenario.differences),
        speedups=list(scenario.speedups),
        libraries=own_versions() if setup else library_versions(scenario.requires),
        command=_describe_command(config, setup) if setup else None,
    )


def _digest(plugin: Plugin, setup: CommandSetup | None) -> str:
    if setup is None:
        return plugin.source.digest()
    own = "" if setup.is_verification else plugin.source.digest()
    return hashlib.sha256(f"{own} {setup.folder.digest()}".encode()).hexdigest()[:16]


def _describe_command(config: Command, setup: CommandSetup) -> CommandRecord:
    return CommandRecord(
        line=escaped(config.command),
        budget=config.budget,
        score_pattern=escaped(config.score),
        shifts_seeds=not config.takes_a_seed,
        is_verification=setup.is_verification,
    )


def _describe_hazard(hazard: Hazard) -> HazardRecord:
    return HazardRecord(name=hazard.name, limit=hazard.limit, alarm=hazard.alarm_level, log_scale=hazard.log_scale)
