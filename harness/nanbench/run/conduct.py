"""One trial from start to record: the run, then any replays that trace its failure."""

from collections.abc import Callable
from dataclasses import replace

from nanbench.probe.attempt import Report
from nanbench.probe.data.outcome import judge
from nanbench.probe.observation import ReplayPlan
from nanbench.replay import ReplayFailed, Run, find_origin
from nanbench.results.records import ScenarioRecord, TrialRecord
from nanbench.run.job import Aborted, Job, Outcome
from nanbench.run.recording import record_of
from nanbench.scenario import BASELINE

_MARGIN = 2
_TRACING_SLOWDOWN = 4


def conduct(scenario: ScenarioRecord, job: Job, run: Callable[[Job], Outcome]) -> TrialRecord:
    """Run a trial with `run`, and trace its failure if it is a baseline."""
    return finish_trial(scenario, job, run(job), run, wants_origin=job.variant == BASELINE)


def finish_trial(
    scenario: ScenarioRecord, job: Job, first: Outcome, run: Callable[[Job], Outcome], wants_origin: bool
) -> TrialRecord:
    """Make the record of a trial's first run. A normaliser is always replayed, because only that settles it."""
    if not isinstance(first, Report):
        return record_of(scenario, job, first)

    def run_again(plan: ReplayPlan) -> Run:
        second = run(replace(job, plan=plan, timeout=_TRACING_SLOWDOWN * job.timeout))
        if isinstance(second, Aborted):
            raise ReplayFailed(second.reason)
        return second.observations

    outcome = judge(first.observations, scenario.budget, first.updates)
    if outcome.harm and (outcome.harm.kind == "normaliser" or (wants_origin and outcome.kind == "failed")):
        search = find_origin(first.observations, run_again, _MARGIN, check_anomaly=wants_origin)
        settled = replace(first, observations=list(search.first_run))
        return record_of(scenario, job, settled, search if wants_origin else None)
    return record_of(scenario, job, first)
