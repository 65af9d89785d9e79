"""Running a request's trials into a results folder, resuming from whatever it already holds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from nanbench.bench.backend import Backend
from nanbench.bench.environment import describe_environment
from nanbench.bench.plan import Experiment, Request, default_folder, plan
from nanbench.bench.trial import PlannedJob
from nanbench.errors import InputError
from nanbench.files import RESULTS_FILE, TRACEBACKS_FILE, claimed, write_atomically
from nanbench.plugin.registry import Broken
from nanbench.plugin.terms import BASELINE
from nanbench.report.page import write_report
from nanbench.report.seeds import tracebacks_of
from nanbench.results import store
from nanbench.results.findings import examine
from nanbench.results.merge import with_scenario
from nanbench.results.records import Device, Results, TrialKey, TrialRecord
from nanbench.results.verdicts import studies, with_verdicts


class ProgressListener(Protocol):
    def on_start(self, folder: Path, to_run: int, reused: int, broken: Sequence[Broken]) -> None: ...
    def on_trial(self, trial: TrialRecord) -> None: ...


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
        baselines = [study.baseline for study in studies(self.results.model_copy(update={"trials": self.trials}))]
        ran = [arm for arm in baselines if any(trial.status != "skipped" for trial in arm.all_trials)]
        if any(arm.trials and not arm.mostly_fails for arm in ran):
            return 1
        return 0 if ran and all(arm.trials for arm in ran) else 3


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
    needs_a_failing_baseline: bool = False
    """Leave the other variants once the baseline is known not to fail, since none could get a verdict."""

    @property
    def tasks(self) -> dict[TrialKey, PlannedJob]:
        return {
            (experiment.plugin.name, job.variant, job.device, job.seed): (experiment, job)
            for experiment in self.experiments
            for job in experiment.jobs(self.devices, self.seeds)
        }

    def stored_results(self) -> Results:
        """Returns what the folder holds, with this batch described in it. Raises InputError if it does not belong."""
        if (self.folder / RESULTS_FILE).exists():
            results = store.load_results(self.folder)
            _refuse_other_results(self.folder, results, self.experiments)
        else:
            store.refuse_foreign_files(self.folder)
            requirements = (name for each in self.experiments for name in each.plugin.scenario.requires)
            results = Results(environment=describe_environment(requirements), scenarios=[], trials=[])
        for experiment in self.experiments:
            results = with_scenario(results, experiment.record)
        command = self.command
        for experiment in self.experiments:
            command = experiment.redactor.text(command)
        commands = list(dict.fromkeys([*results.commands, command]))
        loaded = {experiment.plugin.name for experiment in self.experiments}
        unavailable = {plugin.name: plugin.reason for plugin in self.broken if plugin.name not in loaded}
        return results.model_copy(update={"commands": commands, "unavailable": unavailable})

    def unfinished(self, results: Results) -> list[PlannedJob]:
        finished = {trial.key for trial in results.trials if trial.usable}
        tasks = [task for key, task in self.tasks.items() if key not in finished]
        return [] if self.is_futile(results, sum(job.variant == BASELINE for _, job in tasks)) else tasks

    def is_futile(self, results: Results, baselines_to_come: int) -> bool:
        if baselines_to_come or not self.needs_a_failing_baseline:
            return False
        return not any(study.baseline.mostly_fails for study in studies(results))


def reproduce(request: Request, backend: Backend, listener: ProgressListener, out: Path | None = None) -> Reproduction:
    experiments, broken = plan(request)
    if request.device == "cuda" and not backend.gpu_count():
        raise InputError(f"--device cuda was asked for, but {backend.no_gpu_message()}")
    devices: list[Device] = ["cuda"] if request.device == "cuda" else ["cpu"]
    if request.device == "all" and backend.gpu_count():
        devices.append("cuda")
    folder = out or default_folder(request, experiments)
    batch = Batch(experiments, devices, request.seed_range, folder, request.command(), bool(request.trial), broken)
    return run_batch(batch, backend, listener)


def run_batch(batch: Batch, backend: Backend, listener: ProgressListener) -> Reproduction:
    """Run the trials that the batch's folder does not have yet, and write its results and report."""
    folder, requested = batch.folder, frozenset(batch.tasks)
    with claimed(folder):
        stored = batch.stored_results()
        store.save_results(folder, stored)
        trials, tasks = batch.unfinished(stored), list[PlannedJob]()
        measured = {scenario.name for scenario in stored.scenarios if scenario.random_score is not None}
        for experiment in batch.experiments:
            plugin = experiment.plugin
            if plugin.scenario.random_score and plugin.name not in measured and not batch.is_one_trial:
                tasks.append((experiment, replace(experiment.job(), random_policy=True)))
            tasks += [task for task in trials if task[0] is experiment]
        reused = sum(trial.usable and trial.key in requested for trial in stored.trials)
        listener.on_start(folder, len(trials), reused, batch.broken)
        random_scores, baselines = {}, sum(job.variant == BASELINE for _, job in trials)
        redactors = {experiment.plugin.name: experiment.redactor for experiment in batch.experiments}
        with closing(backend.run(tasks)) as results_as_they_end:
            for result in results_as_they_end:
                if result.trial is None:
                    random_scores[result.scenario] = result.random_score
                    continue
                trial = redactors[result.scenario].record(result.trial)
                store.save_trial(folder, trial, result.machine)
                listener.on_trial(trial)
                if trial.variant == BASELINE:
                    baselines -= 1
                    if not baselines and batch.is_futile(store.load_results(folder), 0):
                        break
        results = _conclude(store.load_results(folder), batch.experiments, random_scores)
        store.save_results(folder, results)
        write_report(results, folder)
        _write_tracebacks(folder / TRACEBACKS_FILE, results.trials)
    return Reproduction(folder, results, requested, batch.is_one_trial)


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
    plugins = {experiment.plugin.name: experiment.plugin for experiment in experiments}
    all_studies = list(studies(results))
    scenarios = []
    for record in results.scenarios:
        if record.name in plugins:
            scenario = plugins[record.name].scenario
            if scenario.claims or scenario.exhibits:
                plugins[record.name].source.load()  # they may import the modules beside them
            findings = {s.device: examine(scenario, s) for s in all_studies if s.scenario is record}
            random_score = random_scores.get(record.name, record.random_score)
            record = record.model_copy(update={"findings": findings, "random_score": random_score})
        scenarios.append(record)
    return with_verdicts(results.model_copy(update={"scenarios": scenarios}))
