"""From what was asked for to the list of trials."""

from __future__ import annotations

import dataclasses
import hashlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nanbench.errors import InputError
from nanbench.files import escaped
from nanbench.names import canonical, resolve
from nanbench.probe.detect.catalogue import DETECTORS
from nanbench.registry import Broken, Plugin, Registry
from nanbench.results.records import Device, HazardRecord, ScenarioRecord, UpstreamRecord, VariantRecord
from nanbench.run.answer_key import read_answer_key
from nanbench.run.environment import library_versions
from nanbench.run.job import Job
from nanbench.scenario import Hazard
from nanbench.settings import parse_settings, spell
from nanbench.terms import BASELINE

Profile = Literal["quick", "full"]
SEEDS: dict[Profile, int] = {"quick": 5, "full": 10}


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    profile: Profile = "quick"
    variants: Sequence[str] = ()
    seeds: int | None = None
    first_seed: int = 0
    device: Literal["cpu", "cuda", "all"] = "all"
    assignments: Sequence[str] = ()
    scenario_paths: Sequence[Path] = ()
    timeout: float | None = None
    trial: tuple[str, int] | None = None
    """A variant and a seed to run alone, in place of the profile, variants and seeds."""

    @property
    def seed_range(self) -> range:
        if self.trial:
            return range(self.trial[1], self.trial[1] + 1)
        return range(self.first_seed, self.first_seed + (self.seeds or SEEDS[self.profile]))

    def command(self) -> str:
        """Returns the command that repeats the run."""
        words = ["nanbench", "reproduce", *self.names]
        if self.trial:
            words += ["--trial", "{}:{}".format(*self.trial)]
        else:
            words += ["--profile", self.profile, *(["--variants", ",".join(self.variants)] if self.variants else [])]
            words += ["--seeds", str(len(self.seed_range)), "--first-seed", str(self.first_seed)]
        words += ["--device", self.device]
        if self.timeout:
            words += ["--timeout", spell(self.timeout).removesuffix(".0")]
        for assignment in self.assignments:
            words += ["--set", assignment]
        for folder in self.scenario_paths:
            words += ["--scenario-path", str(folder)]
        return escaped(shlex.join(words))


@dataclass(frozen=True)
class Experiment:
    """One scenario's share of a request."""

    plugin: Plugin
    record: ScenarioRecord
    settings: dict[str, Any]
    variants: list[str]
    timeout: float

    def job(self, variant: str = BASELINE, device: Device = "cpu", seed: int = 0) -> Job:
        return Job(variant, device, seed, self.timeout, self.settings)

    def jobs(self, devices: Sequence[Device], seeds: range) -> Iterator[Job]:
        return (self.job(v, device, seed) for v in self.variants for seed in seeds for device in devices)


def plan(request: Request) -> tuple[list[Experiment], list[Broken]]:
    """Returns an experiment for each scenario asked for, and those that cannot be loaded.

    With several scenarios, a variant or setting applies to those that have it.
    """
    registry = Registry(request.scenario_paths)
    named = [registry.get(name) for name in request.names if canonical(name) != "all"]
    everything, broken = registry.everything() if len(named) < len(request.names) else ([], [])
    plugins = list({plugin.name: plugin for plugin in [*everything, *named]}.values())
    variants = [variant.name for plugin in plugins for variant in plugin.scenario.all_variants]
    if request.trial and len(plugins) > 1:
        raise InputError("--trial needs exactly one scenario")
    typed_variants = request.trial[:1] if request.trial else request.variants
    wanted = {canonical(resolve(typed, variants, "variant")) for typed in typed_variants}
    keys = [field.name for plugin in plugins for field in dataclasses.fields(plugin.scenario.config)]
    for assignment in request.assignments:
        if "=" not in assignment:
            raise InputError(f"--set needs KEY=VALUE, not {assignment!r}")
        resolve(assignment.partition("=")[0], keys, "setting")
    return [_experiment(plugin, request, wanted, len(plugins) > 1) for plugin in plugins], broken


def choose_devices(asked: str, gpus: int) -> list[Device]:
    if asked == "all":
        return ["cpu", "cuda"] if gpus else ["cpu"]
    return ["cuda" if asked == "cuda" else "cpu"]


def default_folder(request: Request, experiments: Sequence[Experiment]) -> Path:
    """Returns a folder that is named so that the same command resumes, and an edit or an upgrade starts afresh."""
    identity = sorted((r.name, r.source_digest, r.config, r.libraries) for r in (e.record for e in experiments))
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    everything = any(canonical(name) == "all" for name in request.names)
    label = "all" if everything else "+".join(name for name, *_ in identity)[:120]
    # In the folder of the whole run, the trial would be reused instead of repeated.
    alone = f"-{experiments[0].variants[0]}-seed{request.trial[1]}" if request.trial else ""
    return Path("reports") / f"{label}-{digest}{alone}"


def _experiment(plugin: Plugin, request: Request, wanted: set[str], has_overview: bool) -> Experiment:
    scenario = plugin.scenario
    keys = {canonical(field.name) for field in dataclasses.fields(scenario.config)}
    own = [item for item in request.assignments if canonical(item.partition("=")[0]) in keys]
    settings = parse_settings(scenario.config, own)
    if wanted:
        chosen = [variant for variant in scenario.variants if canonical(variant.name) in wanted]
    elif request.profile == "quick":
        chosen = scenario.quick_variants(with_remedies=has_overview)
    else:
        chosen = list(scenario.variants)
    variants = [variant.name for variant in chosen]
    variants = variants if request.trial and variants else [BASELINE, *variants]
    options = [word for assignment in own for word in ("--set", assignment)]
    if plugin.source.kind == "path":
        home = next(folder for folder in request.scenario_paths if folder.resolve() == plugin.source.location.parent)
        options += ["--scenario-path", str(home)]
    record = _describe(plugin, settings, options)
    return Experiment(plugin, record, settings, variants, request.timeout or scenario.timeout)


def _describe(plugin: Plugin, settings: dict[str, Any], options: list[str]) -> ScenarioRecord:
    scenario = plugin.scenario
    config = scenario.config_for(BASELINE, settings)
    detectors = {name: text for name, text in DETECTORS.items() if scenario.hazard or name != "hazard"}
    return ScenarioRecord(
        name=plugin.name,
        title=scenario.title,
        symptom=scenario.symptom,
        source_digest=plugin.source.digest(),
        config={key: escaped(spell(value)) for key, value in dataclasses.asdict(config).items()},
        budget=config.budget,
        variants=[
            VariantRecord(
                name=variant.name,
                role=variant.role,
                summary=variant.summary,
                changes={key: spell(value) for key, value in variant.changes.items()},
                remedy=variant.remedy,
                hazard_is_harmless=variant.hazard_is_harmless,
            )
            for variant in scenario.all_variants
        ],
        learned_score=scenario.learned_score,
        score_name=scenario.score_name,
        hazard=_describe_hazard(scenario.hazard) if scenario.hazard else None,
        detectors=detectors | dict(scenario.detectors),
        source=scenario.source,
        source_url=scenario.source_url,
        answer_key=read_answer_key(plugin.source),
        options=list(map(escaped, options)),
        reconstruction=scenario.reconstruction,
        core=plugin.source.is_core,
        upstream=UpstreamRecord(**dataclasses.asdict(scenario.upstream)) if scenario.upstream else None,
        differences=list(scenario.differences),
        speedups=list(scenario.speedups),
        libraries=library_versions(scenario.requires),
    )


def _describe_hazard(hazard: Hazard) -> HazardRecord:
    return HazardRecord(name=hazard.name, limit=hazard.limit, alarm=hazard.alarm_level, log_scale=hazard.log_scale)
