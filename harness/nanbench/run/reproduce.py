"""Running a request's trials into a results folder, resuming from whatever it already holds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from nanbench.errors import InputError
from nanbench.files import claimed
from nanbench.registry import Broken
from nanbench.report.page import write_report
from nanbench.results import store
from nanbench.results.findings import examine
from nanbench.results.records import Results, TrialKey, TrialRecord
from nanbench.results.verdicts import studies, with_verdicts
from nanbench.run.backend import Backend
from nanbench.run.environment import describe_environment
from nanbench.run.plan import Experiment, Request, choose_devices, default_folder, plan
from nanbench.run.trial import Task


class ProgressListener(Protocol):
    def on_start(self, folder: Path, to_run: int, reused: int, broken: Sequence[Broken]) -> None: ...
    def on_trial(self, trial: TrialRecord) -> None: ...


@dataclass(frozen=True)
class Reproduction:
    folder: Path
    results: Results
    requested: frozenset[TrialKey]
    """The folder may also hold trials from earlier commands."""
    is_one_trial: bool = False

    @property
    def trials(self) -> list[TrialRecord]:
        """Those that were asked for."""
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


def reproduce(request: Request, backend: Backend, listener: ProgressListener, out: Path | None = None) -> Reproduction:
    experiments, broken = plan(request)
    if request.device == "cuda" and not backend.gpu_count():
        raise InputError(f"--device cuda was asked for, but {backend.no_gpu_message()}")
    devices = choose_devices(request.device, backend.gpu_count())
    folder = out or default_folder(request, experiments)
    wanted = {
        (experiment.plugin.name, job.variant, job.device, job.seed): (experiment, job)
        for experiment in experiments
        for job in experiment.jobs(devices, request.seed_range)
    }
    with claimed(folder):
        finished, measured = _open(folder, request, experiments, broken)
        tasks: list[Task] = []
        for experiment in experiments:
            if experiment.plugin.scenario.random_score and experiment.plugin.name not in measured and not request.trial:
                tasks.append((experiment, replace(experiment.job(), random_policy=True)))
            tasks += [task for key, task in wanted.items() if task[0] is experiment and key not in finished]
        reused = len(finished & wanted.keys())
        listener.on_start(folder, len(wanted) - reused, reused, broken)
        random_scores = {}
        with closing(backend.run(tasks)) as results_as_they_end:
            for result in results_as_they_end:
                if result.trial:
                    store.save_trial(folder, result.trial, result.machine)
                    listener.on_trial(result.trial)
                else:
                    random_scores[result.scenario] = result.random_score
        results = _conclude(store.load_results(folder), experiments, random_scores)
        store.save_results(folder, results)
        write_report(results, folder)
    return Reproduction(folder, results, frozenset(wanted), is_one_trial=bool(request.trial))


def _open(
    folder: Path, request: Request, experiments: Sequence[Experiment], broken: Sequence[Broken]
) -> tuple[set[TrialKey], set[str]]:
    """Describe the run on disk. Returns the trials to reuse, and the scenarios that have a random score."""
    if (folder / store.RESULTS_FILE).exists():
        results = store.load_results(folder)
        _refuse_other_results(folder, results, experiments)
    else:
        store.refuse_foreign_files(folder)
        requirements = (name for experiment in experiments for name in experiment.plugin.scenario.requires)
        results = Results(environment=describe_environment(requirements), scenarios=[], trials=[])
    known = {scenario.name for scenario in results.scenarios}
    scenarios = [*results.scenarios, *(e.record for e in experiments if e.record.name not in known)]
    commands = list(dict.fromkeys([*results.commands, request.command()]))
    loaded = {experiment.plugin.name for experiment in experiments}
    unavailable = {plugin.name: plugin.reason for plugin in broken if plugin.name not in loaded}
    changes = {"scenarios": scenarios, "commands": commands, "unavailable": unavailable}
    store.save_results(folder, results.model_copy(update=changes))
    measured = {scenario.name for scenario in scenarios if scenario.random_score is not None}
    return {trial.key for trial in results.trials if trial.usable}, measured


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
            findings = {s.device: examine(scenario, s) for s in all_studies if s.scenario is record}
            random_score = random_scores.get(record.name, record.random_score)
            record = record.model_copy(update={"findings": findings, "random_score": random_score})
        scenarios.append(record)
    return with_verdicts(results.model_copy(update={"scenarios": scenarios}))
