"""From what was asked for to the list of trials, and to the record of each scenario that is stored with them."""

from __future__ import annotations

import dataclasses
import hashlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nanbench.bench.answer_key import read_answer_key, read_key_of_a_command
from nanbench.bench.environment import library_versions, own_versions
from nanbench.bench.job import CommandJob, DiagnosedRun, Job
from nanbench.errors import InputError, require_linux
from nanbench.files import REPORTS, escaped
from nanbench.names import canonical, resolve
from nanbench.plugin.command import Command
from nanbench.plugin.pins import how_to_install, not_installed
from nanbench.plugin.registry import Broken, Plugin, Registry, Source
from nanbench.plugin.scenario import Hazard
from nanbench.plugin.settings import assignments_to, parse_settings, spell
from nanbench.plugin.terms import BASELINE
from nanbench.probe.detectors.catalogue import DETECTORS
from nanbench.process.containment.supervisor import containable_or_agreed
from nanbench.process.folder import WorkingFolder
from nanbench.process.patches import Patch, read_patch
from nanbench.process.permissions import Permissions
from nanbench.redaction.redactor import Redactor
from nanbench.results.records import (
    AnswerKey,
    CommandRecord,
    Device,
    HazardRecord,
    ScenarioRecord,
    UpstreamRecord,
    VariantRecord,
)

Profile = Literal["quick", "full"]
SEEDS: dict[Profile, int] = {"quick": 5, "full": 10}


@dataclass(frozen=True)
class CommandSetup:
    """What is read from disk for a scenario that is a command: its folder and its patches."""

    folder: WorkingFolder
    patches: dict[str, Patch]
    """Each variant's patch, by the name of the variant."""
    permissions: Permissions
    is_verification: bool = False
    """Whether the command was typed for `nanbench verify`, which leaves the choice of a device to it."""
    diagnosed: DiagnosedRun = field(default_factory=DiagnosedRun)
    is_pinned: bool = False
    """Whether any variant pins a package."""

    @classmethod
    def read(cls, home: Path, configs: Mapping[str, Command], asked: Permissions) -> CommandSetup:
        """Read the folder and patches of a scenario whose own folder is `home`, given each variant's config."""
        require_linux("a scenario that is a command")
        first = next(iter(configs.values()))
        folder = (home / first.folder).resolve()
        if not folder.is_dir():
            raise InputError(f"its command's folder {folder} does not exist")
        patches = {name: read_patch(home / config.patch, folder) for name, config in configs.items() if config.patch}
        pins = [pin for config in configs.values() for pin in config.pins]
        if absent := not_installed(pins):
            raise InputError(how_to_install(absent))
        permissions = containable_or_agreed(asked, None)
        listing = WorkingFolder.read(folder, first.leave_out, not permissions.uncontained)
        return cls(listing, patches, permissions, is_pinned=bool(pins))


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
    permissions: Permissions = field(default_factory=Permissions)
    """What the scenarios that are commands may do outside their private copies."""
    search: int | None = None
    """For `verify`, how many baseline runs may be spent on finding seeds that fail, if not the default number."""
    part: tuple[int, int] = (1, 1)
    """Which of how many equal shares of the scenarios to run."""

    @property
    def seed_range(self) -> range:
        if self.trial:
            return range(self.trial[1], self.trial[1] + 1)
        return range(self.first_seed, self.first_seed + (self.seeds or SEEDS[self.profile]))

    @property
    def trial_options(self) -> list[str]:
        """The seeds or the one trial, and any timeout, as they are typed."""
        if self.trial:
            words = ["--trial", "{}:{}".format(*self.trial)]
        else:
            words = ["--seeds", str(len(self.seed_range)), "--first-seed", str(self.first_seed)]
        if self.search is not None:
            words += ["--search", str(self.search)]
        if self.timeout:
            words += ["--timeout", spell(self.timeout).removesuffix(".0")]
        return words

    def command(self) -> str:
        """Returns the command that repeats the run."""
        words = ["nanbench", "reproduce", *self.names]
        if not self.trial:
            words += ["--profile", self.profile]
            if self.variants:
                words += ["--variants", ",".join(self.variants)]
        words += [*self.trial_options, "--device", self.device, *self.permissions.options]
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
    redactor: Redactor
    """A redactor that knows the secrets in the scenario's commands and settings."""
    setup: CommandSetup | None = None

    @property
    def code(self) -> Source | None:
        """The source that a trial's process imports, or None for a command, whose trials import nothing."""
        return None if self.setup else self.plugin.source

    def job(
        self, variant: str = BASELINE, device: Device = "cpu", seed: int = 0, is_short_start: bool = False, **more: Any
    ) -> Job:
        """Returns a job, with any `more` settings on top of the request's."""
        settings, command = self.settings | more, None
        if setup := self.setup:
            config, patch = self.plugin.scenario.config_for(variant, settings), setup.patches.get(variant)
            folder, digests = setup.folder.root, setup.folder.code_digests
            command = CommandJob(
                config,
                folder,
                digests,
                patch,
                setup.is_verification,
                setup.permissions,
                is_short_start,
                setup.diagnosed,
                setup.is_pinned,
                # An answer key is there to rank the tools, one of which is the error that comes later.
                self.plugin.scenario.aftermath if self.record.answer_key.faults else 0,
            )
        return Job(variant, device, seed, self.timeout, settings, command=command)


def plan(request: Request) -> tuple[list[Experiment], list[Broken]]:
    """Returns an experiment for each scenario asked for, and those that cannot be loaded.

    With several scenarios, a variant or setting applies to those that have it.
    """
    registry = Registry(request.scenario_paths)
    named = [registry.get(name) for name in request.names if canonical(name) != "all"]
    everything, broken = registry.everything() if len(named) < len(request.names) else ([], [])
    plugins = list({plugin.name: plugin for plugin in [*everything, *named]}.values())
    if request.part != (1, 1):
        plugins, broken = _in_the_part(request.part, registry.names, plugins, broken)
    if request.trial and len(plugins) > 1:
        raise InputError("--trial needs exactly one scenario")
    wanted = chosen_variants(request, plugins)
    keys = [field.name for plugin in plugins for field in dataclasses.fields(plugin.scenario.config)]
    for assignment in request.assignments:
        if "=" not in assignment:
            raise InputError(f"--set needs KEY=VALUE, not {assignment!r}")
        resolve(assignment.partition("=")[0], keys, "setting")
    experiments = []
    for plugin in plugins:
        settings = parse_settings(plugin.scenario.config, _own_assignments(plugin, request))
        try:
            setup = _setup(plugin, settings, request.permissions)
            experiments.append(experiment_of(plugin, request, wanted, settings, setup, len(plugins) > 1))
        except InputError as error:  # a command's folder or patch, which must not stop the others
            if plugin in named:
                raise InputError(f"scenario {plugin.name!r} cannot be run: {error}") from None
            broken.append(Broken(plugin.name, plugin.source.kind, str(error)))
    return experiments, broken


def _in_the_part(
    part: tuple[int, int], order: Sequence[str], plugins: list[Plugin], broken: list[Broken]
) -> tuple[list[Plugin], list[Broken]]:
    """Deals the scenarios out in turn. Those that do not load count too, so that all machines deal alike."""
    number, count = part
    own = sorted({each.name for each in plugins} | {each.name for each in broken}, key=order.index)[number - 1 :: count]
    if not own:
        raise InputError(f"--part {number}/{count} has no scenario")
    return [each for each in plugins if each.name in own], [each for each in broken if each.name in own]


def chosen_variants(request: Request, plugins: Sequence[Plugin]) -> set[str]:
    """Returns the canonical names of the variants that were asked for, if any were."""
    variants = [variant.name for plugin in plugins for variant in plugin.scenario.all_variants]
    typed_variants = request.trial[:1] if request.trial else request.variants
    return {canonical(resolve(typed, variants, "variant")) for typed in typed_variants}


def default_folder(request: Request, experiments: Sequence[Experiment]) -> Path:
    """Returns a folder that is named so that the same command resumes, and an edit or an upgrade starts afresh."""
    identity = sorted((r.name, r.source_digest, r.config, r.libraries) for r in (e.record for e in experiments))
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    everything = any(canonical(name) == "all" for name in request.names)
    label = "all" if everything else "+".join(name for name, *_ in identity)[:120]
    # In the folder of the whole run, the trial would be reused instead of repeated.
    alone = f"-{experiments[0].variants[0]}-seed{request.trial[1]}" if request.trial else ""
    return REPORTS / f"{label}-{digest}{alone}"


def experiment_of(
    plugin: Plugin,
    request: Request,
    wanted: set[str],
    settings: dict[str, Any],
    setup: CommandSetup | None,
    has_overview: bool = False,
) -> Experiment:
    scenario = plugin.scenario
    if wanted:
        chosen = [variant for variant in scenario.variants if canonical(variant.name) in wanted]
    elif request.profile == "quick":
        chosen = scenario.quick_variants(with_remedies=has_overview)
    else:
        chosen = list(scenario.variants)
    variants = [variant.name for variant in chosen]
    if not (request.trial and variants):
        variants.insert(0, BASELINE)
    options = [word for assignment in _own_assignments(plugin, request) for word in ("--set", assignment)]
    if plugin.source.kind == "path":
        home = next(folder for folder in request.scenario_paths if folder.resolve() == plugin.source.location.parent)
        options += ["--scenario-path", str(home)]
    if setup:
        options += setup.permissions.options
    record, redactor = _describe(plugin, settings, options, setup)
    return Experiment(plugin, record, settings, variants, request.timeout or scenario.timeout, redactor, setup)


def _own_assignments(plugin: Plugin, request: Request) -> list[str]:
    return assignments_to((field.name for field in dataclasses.fields(plugin.scenario.config)), request.assignments)


def _setup(plugin: Plugin, settings: dict[str, Any], permissions: Permissions) -> CommandSetup | None:
    scenario, location = plugin.scenario, plugin.source.location
    if not isinstance(scenario.config, Command):
        return None
    configs = {variant.name: scenario.config_for(variant.name, settings) for variant in scenario.all_variants}
    return CommandSetup.read(location if location.is_dir() else location.parent, configs, permissions)


def _describe(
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
    detectors = dict(DETECTORS)
    if not scenario.hazard:
        del detectors["hazard"]
    if setup:
        del detectors["policy_output"]
    values = dataclasses.asdict(config)
    if setup and not config.packages:  # or it would differ from the same command in a stored run that had no such field
        del values["packages"]
    patches = {name: patch.text for name, patch in setup.patches.items()} if setup else {}
    return ScenarioRecord(
        name=plugin.name,
        title=scenario.title,
        symptom=scenario.symptom,
        source_digest=_digest(plugin, setup),
        config={key: escaped(spell(value)) for key, value in values.items()},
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
        answer_key=_answer_key(plugin, settings, setup),
        options=list(map(escaped, options)),
        reconstruction=scenario.reconstruction,
        core=plugin.source.is_core,
        developed_against=plugin.source.was_developed_against,
        upstream=UpstreamRecord(**dataclasses.asdict(scenario.upstream)) if scenario.upstream else None,
        differences=list(scenario.differences),
        speedups=list(scenario.speedups),
        libraries=own_versions() if setup else library_versions(scenario.requires),
        command=_describe_command(config, setup) if setup else None,
    )


def _answer_key(plugin: Plugin, settings: dict[str, Any], setup: CommandSetup | None) -> AnswerKey:
    if setup is None:
        return read_answer_key(plugin.source)
    return AnswerKey() if setup.is_verification else read_key_of_a_command(plugin, settings, setup.folder.root)


def _digest(plugin: Plugin, setup: CommandSetup | None) -> str:
    if setup is None:
        return plugin.source.digest()
    own = str(setup.diagnosed.seed or "") if setup.is_verification else plugin.source.digest()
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
