"""Running a request's trials into a results folder, resuming from whatever it already holds."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from nanbench.bench.agenda import Agenda, Ended
from nanbench.bench.backend import Backend
from nanbench.bench.environment import describe_environment
from nanbench.bench.plan import Experiment, Request, default_folder, plan
from nanbench.bench.reuse import InputLog, set_aside
from nanbench.bench.trial import PlannedJob
from nanbench.errors import InputError
from nanbench.files import RESULTS_FILE, TRACEBACKS_FILE, claimed, write_atomically
from nanbench.plugin.registry import Broken
from nanbench.plugin.terms import BASELINE
from nanbench.redaction.redactor import Redactor
from nanbench.report.page import write_report
from nanbench.report.seeds import tracebacks_of
from nanbench.results import store
from nanbench.results.findings import examine
from nanbench.results.merge import with_scenario
from nanbench.results.records import Device, Results, TrialKey, TrialRecord
from nanbench.results.verdicts import Arm, studies, with_verdicts


class ProgressListener(Protocol):
    def on_start(self, folder: Path, to_run: int, reused: int, broken: Sequence[Broken]) -> None: ...
    def on_trial(self, trial: TrialRecord, left: int) -> None: ...
    def on_stale(self, scenario: str, why: str, kept_in: Path) -> None: ...


@dataclass(frozen=True)
class Reproduction:
    folder: Path
    results: Results
    requested: frozenset[TrialKey]
    """The trials that this command asked for. The folder may also hold trials from earlier commands."""
    is_one_trial: bool = False

    @property
    def trials(self) -> list[TrialRecord]:
        """The trials that were asked for."""
        return [trial for trial in self.results.trials if trial.key in self.requested]

    @property
    def exit_code(self) -> int:
        if self.is_one_trial:
            return 0 if all(trial.usable for trial in self.trials) else 3
        if any(arm.trials and not arm.mostly_fails for arm in self._baselines):
            return 1
        return 0 if self.has_usable_baselines else 3

    @property
    def has_usable_baselines(self) -> bool:
        return bool(self._baselines) and all(arm.trials for arm in self._baselines)

    @property
    def _baselines(self) -> list[Arm]:
        """The baselines that were asked for and not skipped."""
        baselines = [study.baseline for study in studies(self.results.with_trials(self.trials))]
        return [arm for arm in baselines if any(trial.status != "skipped" for trial in arm.all_trials)]


@dataclass(frozen=True)
class Batch:
    """The trials that one command asks for, and the folder that they go to."""

    experiments: Sequence[Experiment]
    devices: Sequence[Device]
    seeds: range
    folder: Path
    command: str
    """The command that repeats the batch."""
    is_one_trial: bool = False
    broken: Sequence[Broken] = ()
    search: int | None = None
    """See `Agenda`."""

    @property
    def agendas(self) -> list[Agenda]:
        return [Agenda(each, device, self.seeds, self.search) for each in self.experiments for device in self.devices]

    def wanted(self, ended: Ended) -> list[TrialKey]:
        return [key for agenda in self.agendas for key in agenda.wanted(ended)]

    def stored_results(self) -> Results:
        """Returns what the folder holds, with this batch described in it. Raises InputError if it does not belong."""
        if (self.folder / RESULTS_FILE).exists():
            results = store.load_results(self.folder)
            _refuse_other_results(self.folder, results, self.experiments)
        else:
            store.refuse_foreign_files(self.folder)
            requirements = (name for each in self.experiments for name in each.plugin.scenario.requires)
            machine = describe_environment(requirements)
            results = Results(started=datetime.now(UTC), environment=machine, scenarios=[], trials=[])
        for experiment in self.experiments:
            results = with_scenario(results, experiment.record)
        command = self.command
        for experiment in self.experiments:
            command = experiment.redactor.text(command)
        commands = list(dict.fromkeys([*results.commands, command]))
        loaded = {experiment.plugin.name for experiment in self.experiments}
        reasons = results.unavailable | {plugin.name: Redactor().text(plugin.reason) for plugin in self.broken}
        unavailable = {name: reason for name, reason in reasons.items() if name not in loaded}
        return results.model_copy(update={"commands": commands, "unavailable": unavailable})

    def stale(self, stored: Results) -> dict[str, str]:
        """Returns the commands whose stored trials cannot be reused, each with a clause on why."""
        inputs, ran = InputLog(self.folder), {trial.scenario for trial in stored.trials if trial.usable}
        commands = (each.plugin.name for each in self.experiments if each.setup and each.plugin.name in ran)
        return {name: why for name in commands if (why := inputs.why_stale(name))}

    def reusable(self, stored: Results, stale: Container[str] = ()) -> dict[TrialKey, TrialRecord]:
        """Returns the trials that need not be run. A variant's that was run alone has followed nothing, and must."""
        usable = [trial for trial in stored.trials if trial.usable and trial.scenario not in stale]
        baselines = [trial for trial in usable if trial.variant == BASELINE]
        with_nothing_to_follow = {(t.scenario, t.device) for t in baselines} - {
            (t.scenario, t.device) for t in baselines if t.precedent
        }

        def is_whole(trial: TrialRecord) -> bool:
            is_judged_by_it = trial.variant != BASELINE and not self.is_one_trial
            return bool(
                trial.followed or not is_judged_by_it or (trial.scenario, trial.device) in with_nothing_to_follow
            )

        return {trial.key: trial for trial in usable if is_whole(trial)}


def reproduce(request: Request, backend: Backend, listener: ProgressListener, out: Path | None = None) -> Reproduction:
    experiments, broken = plan(request)
    if request.device == "cuda" and not backend.gpu_count():
        raise InputError(f"--device cuda was asked for, but {backend.no_gpu_message()}")
    devices: list[Device] = ["cuda"] if request.device == "cuda" else ["cpu"]
    if request.device == "all" and backend.gpu_count():
        devices.append("cuda")
    if request.part != (1, 1):  # the command that repeats a part has to name its scenarios
        request = replace(request, names=[experiment.plugin.name for experiment in experiments])
    folder = out or default_folder(request, experiments)
    batch = Batch(experiments, devices, request.seed_range, folder, request.command(), bool(request.trial), broken)
    return run_batch(batch, backend, listener)


def run_batch(batch: Batch, backend: Backend, listener: ProgressListener) -> Reproduction:
    """Run the trials that the batch's folder does not have yet, and write its results and report."""
    folder = batch.folder
    with claimed(folder):
        stored, inputs = _without_stale_trials(batch, listener), InputLog(folder)
        store.save_results(folder, stored)
        ended = batch.reusable(stored)
        for name in {each.plugin.name for each in batch.experiments} - {t.scenario for t in stored.trials if t.usable}:
            inputs.forget(name)
        wanted, started = set(batch.wanted(ended)), set[TrialKey]()
        listener.on_start(folder, len(wanted - ended.keys()), len(wanted & ended.keys()), batch.broken)

        def newly_ready() -> Iterator[PlannedJob]:
            for agenda in batch.agendas:
                ready = {key: job for key, job in agenda.ready(ended).items() if key not in started}
                started.update(ready)
                yield from ((agenda.experiment, job) for job in ready.values())

        experiments = {experiment.plugin.name: experiment for experiment in batch.experiments}
        waiting = sorted(
            [*_random_policies(batch, stored), *newly_ready()], key=lambda t: batch.experiments.index(t[0])
        )
        random_scores = {}
        with closing(backend.run(waiting)) as results_as_they_end:
            for result in results_as_they_end:
                if result.trial is None:
                    random_scores[result.scenario] = result.random_score
                    continue
                trial = ended[result.trial.key] = result.trial
                if trial.usable and experiments[trial.scenario].setup:
                    inputs.add(trial.scenario, result.files_read)
                trial = experiments[trial.scenario].redactor.record(trial)
                store.save_trial(folder, trial, result.machine)
                if trial.variant == BASELINE or experiments[trial.scenario].record.has_candidates:
                    waiting[:0] = newly_ready()  # in front, so that few scenarios' servers are up at once
                    wanted = set(batch.wanted(ended))
                listener.on_trial(trial, len(wanted - ended.keys()))
        results = _conclude(store.load_results(folder), batch.experiments, random_scores)
        store.save_results(folder, results)
        write_report(results, folder)
        _write_tracebacks(folder / TRACEBACKS_FILE, results.trials)
    return Reproduction(folder, results, frozenset(wanted), batch.is_one_trial)


def _without_stale_trials(batch: Batch, listener: ProgressListener) -> Results:
    stored = batch.stored_results()
    if not (stale := batch.stale(stored)):
        return stored
    earlier = set_aside(with_verdicts(store.load_results(batch.folder)), batch.folder)
    for name, why in stale.items():
        listener.on_stale(name, why, earlier)
    return stored.with_trials([trial for trial in stored.trials if trial.scenario not in stale])


def _random_policies(batch: Batch, stored: Results) -> Iterator[PlannedJob]:
    measured = {scenario.name for scenario in stored.scenarios if scenario.random_score is not None}
    for experiment in batch.experiments:
        if (
            experiment.plugin.scenario.random_score
            and experiment.plugin.name not in measured
            and not batch.is_one_trial
        ):
            yield experiment, replace(experiment.job(), random_policy=True)


def _write_tracebacks(file: Path, trials: Sequence[TrialRecord]) -> None:
    if text := tracebacks_of(trials):
        write_atomically(file, text)
    else:
        file.unlink(missing_ok=True)


def _refuse_other_results(folder: Path, results: Results, experiments: Sequence[Experiment]) -> None:
    stored = {scenario.name: scenario for scenario in results.scenarios}
    shared = [experiment.record for experiment in experiments if experiment.record.name in stored]
    if not shared:
        raise InputError(f"{folder} holds results of {', '.join(stored)}. Choose another --out")
    for record in shared:
        if differences := stored[record.name].differences_from(record):
            raise InputError(
                f"{folder} holds results of a different {record.name} ({'; '.join(differences)}). Choose another --out"
            )


def _conclude(results: Results, experiments: Sequence[Experiment], random_scores: dict[str, float | None]) -> Results:
    by_name = {experiment.plugin.name: experiment for experiment in experiments}
    all_studies = list(studies(results))
    scenarios = []
    for record in results.scenarios:
        if experiment := by_name.get(record.name):
            scenario = experiment.plugin.scenario
            if scenario.claims or scenario.exhibits:
                experiment.plugin.source.load()  # they may import the modules beside them
            own = (study for study in all_studies if study.scenario is record)
            findings = {study.device: experiment.redactor.record(examine(scenario, study)) for study in own}
            random_score = random_scores.get(record.name, record.random_score)
            record = record.model_copy(update={"findings": findings, "random_score": random_score})
        scenarios.append(record)
    return with_verdicts(results.model_copy(update={"scenarios": scenarios}))
