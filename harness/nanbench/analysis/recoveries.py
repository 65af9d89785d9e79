"""What a diagnosis makes of the harms that a run has recovered from."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from nanbench.analysis.causes.root_cause import root_cause
from nanbench.analysis.causes.warnings import of_incidents
from nanbench.evidence.causes import EarlyWarning, RootCause
from nanbench.evidence.observation import Incident, Observation
from nanbench.evidence.origin import Origin
from nanbench.evidence.runs import Run, SavedCheckpoint

_TOGETHER = 2.0
"""The most seconds between the harms of ranks that share one update."""


def clocks_of_weights_left_behind(run: Run) -> list[float]:
    """Returns the clock of each harm after which the run went on to other weights."""
    return [incident.harm.moment.clock for _, incident in _left_behind(run, _harmed_before_another_began(run))]


def with_recoveries_judged(run: Run, poisoned: SavedCheckpoint | None) -> Run:
    """Settle whether a run has recovered that went on to other weights, in the same process or in a later one."""
    run = replace(run, observations=[replace(each, incidents=list(each.incidents)) for each in run.observations])
    _judge(run, poisoned)
    return run


def _left_behind(run: Run, succeeded: list[tuple[Observation, Incident]]) -> list[tuple[Observation, Incident]]:
    """Returns the incidents whose weights were replaced, the oldest first, unless some other harm stands."""
    if sum(bool(each.harm and each.harm.is_confirmed) for each in run.observations) > len(succeeded):
        return []
    incidents = [(each, incident) for each in run.observations for incident in each.incidents]
    left = [(each, incident) for each, incident in (*incidents, *succeeded) if incident.recovery == "replaced"]
    return sorted(left, key=lambda pair: pair[1].harm.moment.clock)


def _judge(run: Run, poisoned: SavedCheckpoint | None) -> None:
    succeeded = _harmed_before_another_began(run)
    if not (left := _left_behind(run, succeeded)):
        return
    for observation, incident in reversed(left):
        if poisoned and poisoned.clock > incident.harm.moment.clock:
            observation.fail_after_all(incident, f"It went on to train other weights, but {poisoned.path} is poisoned.")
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


def _harmed_before_another_began(run: Run) -> list[tuple[Observation, Incident]]:
    """Returns the harmed processes that had ended when another began to train well, each with its harm."""
    began = max((each.newest_began for each in run.observations), default=0.0)
    found = []
    for observation in (each for each in run.observations if each.reported_at < began):
        if (harm := observation.harm) and harm.is_confirmed and observation.is_closed:
            lost = max(0, observation.own_updates + 1 - harm.own_update)
            found.append((observation, Incident(harm, None, "replaced", lost_updates=lost, flow=observation.flow)))
    return found


def warnings_of_incidents(run: Run) -> list[EarlyWarning]:
    """Returns a warning for each line that the run has recovered from, with the count of its incidents."""
    first_rank = min((each.rank for each in run.observations if each.rank is not None and each.incidents), default=None)
    by_line: dict[object, list[tuple[Incident, Origin | None, RootCause | None]]] = defaultdict(list)
    for observation in (each for each in run.observations if each.rank in (None, first_rank)):
        for incident in observation.incidents:
            if incident.harm != observation.harm:
                origin, cause = _explained(run, observation, incident)
                by_line[of_incidents([incident], origin, cause).key].append((incident, origin, cause))
    return [of_incidents([incident for incident, *_ in group], *group[0][1:]) for group in by_line.values()]


def _explained(run: Run, observation: Observation, incident: Incident) -> tuple[Origin | None, RootCause | None]:
    harm, is_rank = incident.harm, observation.rank is not None
    own = [each for each in run.searches if (each.process, each.harm_clock) == (observation.process, harm.moment.clock)]
    peers = [
        each
        for each in run.searches
        if is_rank and each.is_rank and abs(each.harm_clock - harm.moment.clock) < _TOGETHER
    ]
    origin, redone = harm.origin if harm.origin and harm.origin.is_birth else None, None
    for search in (*own, *peers):
        if search.best_sighting and search.best_sighting.origin.is_birth:
            origin, redone = search.best_sighting.origin, search.flow
            break
    flows = [flow for flow in (redone, incident.flow) if flow]
    return origin, root_cause(harm, origin, flows) if flows else None
