"""`nanbench check`: what every scenario must do, tested by running it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nanbench.bench.environment import available_cores, gpu_ids
from nanbench.bench.job import Job, JobResult
from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Experiment, Request, plan
from nanbench.bench.trial import finish_trial
from nanbench.errors import InputError
from nanbench.evidence.trial import TrialReport
from nanbench.names import canonical
from nanbench.plugin.registry import Broken, Registry
from nanbench.plugin.terms import BASELINE
from nanbench.plugin.tracebacks import save_traceback
from nanbench.process.permissions import Permissions
from nanbench.report.seeds import tracebacks_of
from nanbench.report.wording import trial_outcome
from nanbench.results.findings import examine
from nanbench.results.records import TrialRecord
from nanbench.results.verdicts import Study

# The runs that compare weights need only a few updates.
SHORT_BUDGET = 24


@dataclass(frozen=True)
class Result:
    check: str
    passed: bool
    detail: str


def check(
    name: str,
    folders: Sequence[Path] = (),
    seeds: int = 3,
    jobs: int | None = None,
    permissions: Permissions | None = None,
) -> Generator[Result]:
    found = Registry(folders).find(name)
    if isinstance(found, Broken):
        yield Result("the contract is met", False, found.explain())
        return
    try:
        (experiment,), _ = plan(
            Request([canonical(name)], scenario_paths=folders, permissions=permissions or Permissions())
        )
    except InputError as error:
        yield Result("the contract is met", False, str(error))
        return
    with ThreadPoolExecutor(jobs or available_cores()) as pool, Launcher(experiment.code) as launcher:
        yield from _Checks(experiment, lambda job: pool.submit(launcher.run, job), seeds).results()


@dataclass(frozen=True)
class _StartedJob:
    experiment: Experiment
    job: Job
    future: Future[JobResult]
    submit: Callable[[Job], Future[JobResult]]

    @property
    def report(self) -> TrialReport:
        result = self.future.result()
        return result if isinstance(result, TrialReport) else TrialReport()

    @cached_property
    def record(self) -> TrialRecord:
        budget = self.job.settings.get("budget", self.experiment.record.budget)
        scenario = self.experiment.record.model_copy(update={"budget": budget})
        trial = finish_trial(scenario, self.job, self.future.result(), lambda job: self.submit(job).result(), False)
        return self.experiment.redactor.record(trial)


class _Checks:
    def __init__(self, experiment: Experiment, submit: Callable[[Job], Future[JobResult]], seeds: int) -> None:
        self._experiment, self._submit = experiment, submit
        self._baselines = [self._start(experiment.job(seed=seed)) for seed in range(seeds)]
        self._repeat = self._start(experiment.job())

    def results(self) -> Iterator[Result]:
        checks = self._of_a_command() if self._experiment.setup else self._of_a_function()
        yield next(checks)
        if any(run.record.usable for run in self._baselines):  # or the others could only repeat its error
            yield from checks

    def _of_a_command(self) -> Iterator[Result]:
        variants = self._experiment.plugin.scenario.variants
        starts = [self._start(self._experiment.job(each.name, is_short_start=True, score="")) for each in variants]
        faults = self._faults(starts)
        if self._experiment.plugin.scenario.config.score and not any(run.report.readings for run in self._baselines):
            faults.append("its score pattern matches no number that the baseline prints")
        yield _contract(faults, "it trains, and each variant starts")
        yield self._baseline_fails()
        first, second = self._baselines[0].record, self._repeat.record
        is_same = first.curves.get("gradient_norm") == second.curves.get("gradient_norm")
        detail = "seed 0 gives the same gradients twice" if is_same else "two runs of seed 0 have different gradients"
        yield self._outcomes_differ() or Result("equal seeds repeat", is_same, detail)

    def _of_a_function(self) -> Iterator[Result]:
        finite = self._short_finite_run()
        again, bare, audited = (
            self._start(replace(finite.job, **changes))  # type: ignore[arg-type]
            for changes in ({}, {"watched": False}, {"watched": False, "audit_devices": True})
        )
        yield _contract(self._faults([finite]) + self._faults_of_a_function(finite), "it trains, and its claims run")
        yield self._baseline_fails()
        advice = "Seed every generator from trial.seed"
        yield self._outcomes_differ() or _same_weights("equal seeds repeat", finite, again, advice)
        advice = "Measurements must not draw random numbers or change tensors"
        yield _same_weights("watching changes nothing", finite, bare, advice)
        yield self._device_is_honoured(audited)

    def _start(self, job: Job) -> _StartedJob:
        return _StartedJob(self._experiment, job, self._submit(job), self._submit)

    def _short_finite_run(self) -> _StartedJob:
        """Returns a short run that stays finite, to compare weights on. All-NaN weights look alike."""
        budget = min(SHORT_BUDGET, self._experiment.record.budget)
        for variant in self._experiment.plugin.scenario.all_variants:
            run = self._start(self._experiment.job(variant.name, budget=budget))
            if run.report.weights_digest or not run.record.usable:
                break
        return run

    def _faults(self, short_runs: list[_StartedJob]) -> list[str]:
        """Returns the breaches of the contract that any scenario can have."""
        scenario, records = self._experiment.plugin.scenario, [run.record for run in self._baselines]
        faults = [f"{trial.variant}: {trial_outcome(trial)}" for trial in records if not trial.usable]
        if not faults:
            for run in short_runs:
                if not run.record.usable:
                    shortened = (
                        "" if run.job.command else f", with its budget shortened to {run.job.settings['budget']}"
                    )
                    faults.append(f"{run.job.variant}{shortened}: {trial_outcome(run.record)}")
        if text := tracebacks_of([*records, *(run.record for run in short_runs)]):
            faults.append(f"the full traceback is in {save_traceback(text)}")
        if not any(variant.role in ("fix", "workaround") for variant in scenario.variants):
            faults.append("it has no fix or workaround to judge")
        findings = examine(scenario, Study(self._experiment.record, "cpu", records))
        faults += [claim.evidence for claim in findings.claims if claim.is_broken]
        return faults + [exhibit.caption for exhibit in findings.exhibits if exhibit.is_broken]

    def _faults_of_a_function(self, finite: _StartedJob) -> list[str]:
        scenario, records = self._experiment.plugin.scenario, [run.record for run in self._baselines]
        learned, faults = scenario.learned_score, []
        if scenario.hazard and all(trial.hazard_peak is None for trial in records):
            faults.append("it declares a hazard and never calls trial.hazard()")
        if scenario.random_score:
            result = self._submit(replace(self._experiment.job(), random_policy=True)).result()
            if not isinstance(result, TrialReport):
                where = f" at {result.place}" if result.place else ""
                faults.append(f"random_score{where}: {result.reason}")
            elif result.score is None or (learned is not None and not result.score < learned):
                faults.append(f"a random policy scores {result.score}, which would count as having learned")
        if (
            learned is not None
            and finite.record.usable
            and all(trial.score is None for trial in [*records, finite.record])
        ):
            whole = self._start(self._experiment.job(finite.job.variant))
            if whole.record.score is None:
                faults.append("it never calls trial.score(), so nothing can count as a cure")
        return faults

    def _baseline_fails(self) -> Result:
        baseline = Study(self._experiment.record, "cpu", [run.record for run in self._baselines]).arms[BASELINE]
        return Result("the baseline fails", baseline.mostly_fails, baseline.describe())

    def _outcomes_differ(self) -> Result | None:
        first, second = self._baselines[0].record, self._repeat.record
        if not first.usable or (first.status, first.failed_at) != (second.status, second.failed_at):
            detail = f"seed 0 {trial_outcome(first)}, then {trial_outcome(second)}"
            return Result("equal seeds repeat", False, detail)
        return None

    def _device_is_honoured(self, audited: _StartedJob) -> Result:
        name, report = "the device is honoured", audited.report
        if not audited.record.usable:
            return Result(name, False, trial_outcome(audited.record))
        if not report.device_was_read:
            return Result(name, False, "train() never reads trial.device")
        if report.device_faults:
            places = ", ".join(dict.fromkeys(report.device_faults))
            return Result(name, False, f"tensors made at {places} are used without being put on trial.device")
        if not gpu_ids():
            return Result(name, True, "no tensor is left off trial.device (audited on the CPU: there is no GPU here)")
        on_gpu = self._start(replace(audited.job, device="cuda", watched=True, audit_devices=False)).record
        return Result(name, on_gpu.usable or on_gpu.status == "skipped", f"on CUDA it {trial_outcome(on_gpu)}")


def _contract(faults: list[str], if_met: str) -> Result:
    return Result("the contract is met", not faults, "; ".join(dict.fromkeys(faults)) or if_met)


def _same_weights(name: str, first: _StartedJob, second: _StartedJob, advice: str) -> Result:
    digests = first.report.weights_digest, second.report.weights_digest
    if digests[0] is None:
        return Result(name, False, "no variant ends with finite weights in a torch optimizer, so none can be compared")
    if digests[0] != digests[1]:
        return Result(name, False, f"two runs of {first.job.variant} ended with different weights. {advice}")
    return Result(name, True, f"{first.job.variant} ends with the same weights after {first.report.updates} updates")
