"""Running one trial from start to record, which both backends do alike: the run, then any replays."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nanbench.analysis.origin import ReplayFailed, Run, find_origin
from nanbench.bench.environment import own_versions
from nanbench.bench.job import Aborted, CommandReport, Job, JobResult
from nanbench.bench.plan import Experiment
from nanbench.bench.trial_record import record_of
from nanbench.evidence.observation import ReplayPlan
from nanbench.evidence.outcome import judge
from nanbench.evidence.trial import TrialReport
from nanbench.plugin.terms import BASELINE
from nanbench.results.records import Environment, ScenarioRecord, TrialRecord

_MARGIN = 2
_TRACING_SLOWDOWN = 4


Task = tuple[Experiment, Job]


@dataclass(frozen=True)
class Finished:
    """A trial's record, or the score of a scenario's random policy."""

    scenario: str
    machine: Environment
    trial: TrialRecord | None = None
    random_score: float | None = None


def run_task(scenario: ScenarioRecord, job: Job, run: Callable[[Job], JobResult], machine: Environment) -> Finished:
    """Do one task of either backend, starting each of its processes with `run`."""
    if job.random_policy:
        result = run(job)
        return Finished(scenario.name, machine, random_score=result.score if isinstance(result, TrialReport) else None)
    first = run(job)
    if isinstance(first, CommandReport):  # it has an environment of its own
        libraries = first.versions | own_versions()
        machine = machine.model_copy(update={"python": libraries.pop("python"), "libraries": libraries})
    trial = finish_trial(scenario, job, first, run, wants_origin=job.variant == BASELINE)
    return Finished(scenario.name, machine, trial.model_copy(update={"machine": machine.id}))


def finish_trial(
    scenario: ScenarioRecord, job: Job, first: JobResult, run: Callable[[Job], JobResult], wants_origin: bool
) -> TrialRecord:
    """Make the record of a trial's first run.

    Any variant is replayed to date a broken normaliser, or to learn what a GPU kernel's assertion failed on.
    """
    if not isinstance(first, TrialReport):
        return record_of(scenario, job, first)
    if isinstance(first, CommandReport):
        return record_of(scenario, job, first, first.search)

    def run_again(plan: ReplayPlan) -> Run:
        second = run(replace(job, plan=plan, timeout=_TRACING_SLOWDOWN * job.timeout))
        if isinstance(second, Aborted):
            raise ReplayFailed(second.reason)
        return second.observations

    outcome = judge(first.observations, scenario.budget, first.updates)
    is_failure = outcome.harm and outcome.kind == "failed" and (wants_origin or outcome.harm.kind == "normaliser")
    if is_failure or (outcome.harm and outcome.harm.kind == "device_assert"):
        search = find_origin(first.observations, run_again, _MARGIN, check_anomaly=wants_origin)
        settled = replace(first, observations=list(search.first_run))
        return record_of(scenario, job, settled, search if wants_origin else None)
    return record_of(scenario, job, first)
