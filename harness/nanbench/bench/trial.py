"""Running one trial from start to record, which both backends do alike: the run, then any replays."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nanbench.analysis.origin import choose_origin, replay_until_known
from nanbench.analysis.replays import replay_of
from nanbench.bench.environment import own_versions
from nanbench.bench.job import Aborted, CommandReport, Job, JobResult
from nanbench.bench.plan import Experiment
from nanbench.bench.trial_record import record_of
from nanbench.debug_log import log, log_observation, log_swallowed
from nanbench.evidence.observation import SAMPLED
from nanbench.evidence.outcome import first_harm, judge
from nanbench.evidence.plans import ReplayPlan
from nanbench.evidence.runs import Replay, Run
from nanbench.evidence.trial import TrialReport
from nanbench.plugin.terms import BASELINE
from nanbench.process.reads import FileStates
from nanbench.results.records import Environment, ScenarioRecord, TrialRecord

_MARGIN = 2
_TRACING_SLOWDOWN = 4


PlannedJob = tuple[Experiment, Job]


@dataclass(frozen=True)
class Finished:
    """A trial's record, or the score of a scenario's random policy."""

    scenario: str
    machine: Environment
    trial: TrialRecord | None = None
    random_score: float | None = None
    files_read: FileStates | None = None
    """The files that a command's trial read, if that is known."""


def run_task(scenario: ScenarioRecord, job: Job, run: Callable[[Job], JobResult], machine: Environment) -> Finished:
    """Do one task of either backend, starting each of its processes with `run`."""
    if job.random_policy:
        if isinstance(result := run(job), Aborted):
            log.debug("The random policy of %s gave no score: %s\n%s", scenario.name, result.reason, result.log)
        return Finished(scenario.name, machine, random_score=result.score if isinstance(result, TrialReport) else None)
    first = run(job)
    if isinstance(first, CommandReport):  # it has an environment of its own
        libraries = first.versions | own_versions()
        machine = machine.model_copy(update={"python": libraries.pop("python"), "libraries": libraries})
    trial = finish_trial(scenario, job, first, run, wants_origin=job.variant == BASELINE)
    files = first.files_read if isinstance(first, CommandReport) else None
    return Finished(scenario.name, machine, trial.model_copy(update={"machine": machine.id}), files_read=files)


def finish_trial(
    scenario: ScenarioRecord, job: Job, first: JobResult, run: Callable[[Job], JobResult], wants_origin: bool
) -> TrialRecord:
    """Make the record of a trial's first run.

    Any variant is replayed to date a broken normaliser, or to learn what a GPU kernel's assertion failed on.
    """
    log.debug("Trial %s:%d of %s ended, on %s.", job.variant, job.seed, scenario.name, job.device)
    if not isinstance(first, TrialReport):
        log.debug("It was unusable: %s\n%s", first.reason, first.log)
        return record_of(scenario, job, first)
    for observation in first.observations:
        log_observation(observation)

    def run_again(plan: ReplayPlan) -> Replay:
        second = run(replace(job, plan=plan, timeout=_TRACING_SLOWDOWN * job.timeout))
        if isinstance(second, Aborted):
            return replace(replay_of(plan), failure=second.reason)
        log.debug("It was replayed, and traced from update %d.", plan.traced_from)
        for observation in second.observations:
            log_observation(observation)
        return replace(replay_of(plan), run=Run(second.observations))

    if isinstance(first, CommandReport):
        for search in first.searches:
            log_swallowed(f"search {search.name}", search.swallowed)
        if not (wants_origin and first_harm(first.observations)):
            return record_of(scenario, job, first)
        searched = Run(first.observations, first.searches)
        # A command may be long, so it is repeated only where there is an answer key to rank the tools by.
        has_a_key = bool(scenario.answer_key.faults)
        replays = replay_until_known(searched, run_again, _MARGIN, check_anomaly=True) if has_a_key else []
        return record_of(scenario, job, first, choose_origin(searched, replays))

    outcome = judge(first.observations, scenario.budget, first.updates)
    is_failure = outcome.harm and outcome.kind == "failed" and (wants_origin or outcome.harm.kind in SAMPLED)
    if is_failure or (outcome.harm and outcome.harm.kind == "device_assert"):
        harmed = Run(first.observations)
        chosen = choose_origin(harmed, replay_until_known(harmed, run_again, _MARGIN, check_anomaly=wants_origin))
        settled = replace(first, observations=chosen.run.observations)
        return record_of(scenario, job, settled, chosen if wants_origin else None)
    return record_of(scenario, job, first)
