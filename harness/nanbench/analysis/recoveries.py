"""What a diagnosis makes of the harms that a run has recovered from."""

from __future__ import annotations

from collections import defaultdict

from nanbench.analysis.causes.root_cause import root_cause
from nanbench.analysis.causes.warnings import of_incidents
from nanbench.diagnose.own_checkpoints import first_poisoned
from nanbench.evidence.causes import EarlyWarning, RootCause
from nanbench.evidence.observation import Incident, Observation
from nanbench.evidence.origin import Origin
from nanbench.process.script_run import ScriptRun

_TOGETHER = 2.0
"""The most seconds between the harms of ranks that share one update."""


def judge_weights_left_behind(run: ScriptRun) -> None:
    """Settle whether a run has recovered that went on to other weights, in the same process or in a later one."""
    succeeded = _harmed_before_another_began(run)
    if sum(bool(each.harm and each.harm.is_confirmed) for each in run.observations) > len(succeeded):
        return
    left = [(each, incident) for each in run.observations for incident in each.incidents]
    left = [(each, incident) for each, incident in (*left, *succeeded) if incident.recovery == "replaced"]
    left.sort(key=lambda pair: pair[1].harm.moment.clock)
    for observation, incident in reversed(left):
        if file := first_poisoned(run, incident.harm.moment.clock):
            observation.fail_after_all(incident, f"It went on to train other weights, but {file} is poisoned.")
            return
    lost = sum(incident.lost_updates for _, incident in left)
    if 2 * lost > (updates := sum(each.own_updates for each in run.observations)):
        observation, incident = left[0]
        why = f"It went on to train other weights, but lost {lost:,} of its {updates:,} updates."
        observation.fail_after_all(incident, why)
        return
    for observation, incident in succeeded:
        observation.incidents.append(incident)
        observation.withdraw_harm()
        observation.detections.pop("crash", None)
        observation.crash = None


def _harmed_before_another_began(run: ScriptRun) -> list[tuple[Observation, Incident]]:
    """Returns the harmed processes that had ended when another began to train well, each with its harm."""
    began = max((each.newest_began for each in run.observations), default=0.0)
    found = []
    for observation in (each.observation for each in run.reports if each.clock < began):
        if (harm := observation.harm) and harm.is_confirmed and observation.is_closed:
            lost = max(0, observation.own_updates + 1 - harm.own_update)
            found.append((observation, Incident(harm, None, "replaced", lost_updates=lost, flow=observation.flow)))
    return found


def warnings_of_incidents(run: ScriptRun) -> list[EarlyWarning]:
    """Returns a warning for each line that the run has recovered from, with the count of its incidents."""
    first_rank = min((each.rank for each in run.observations if each.rank is not None and each.incidents), default=None)
    by_line: dict[object, list[tuple[Incident, Origin | None, RootCause | None]]] = defaultdict(list)
    for observation in (each for each in run.observations if each.rank in (None, first_rank)):
        for incident in observation.incidents:
            if incident.harm is not observation.harm:
                origin, cause = _explained(run, observation, incident)
                by_line[of_incidents([incident], origin, cause).key].append((incident, origin, cause))
    return [of_incidents([incident for incident, *_ in group], *group[0][1:]) for group in by_line.values()]


def _explained(run: ScriptRun, observation: Observation, incident: Incident) -> tuple[Origin | None, RootCause | None]:
    harm, is_rank = incident.harm, observation.rank is not None
    own = [each for each in run.searches if (each.process, each.harm_clock) == (observation.process, harm.moment.clock)]
    peers = [
        each
        for each in run.searches
        if is_rank and each.is_rank and abs(each.harm_clock - harm.moment.clock) < _TOGETHER
    ]
    search = next((each for each in (*own, *peers) if each.origin and each.origin.is_birth), None)
    origin = search.origin if search else harm.origin if harm.origin and harm.origin.is_birth else None
    flows = [flow for flow in (search.flow if search else None, incident.flow) if flow]
    return origin, root_cause(harm, origin, flows) if flows else None
