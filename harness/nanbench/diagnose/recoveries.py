"""What a diagnosis makes of the harms that a run has recovered from."""

from __future__ import annotations

from collections import defaultdict

from nanbench.diagnose.own_checkpoints import first_poisoned
from nanbench.probe.causes.incidents import of_incidents
from nanbench.probe.causes.root_cause import root_cause
from nanbench.probe.data.causes import EarlyWarning, RootCause
from nanbench.probe.data.observation import Incident, Observation
from nanbench.probe.data.origin import Origin
from nanbench.process.script_run import ScriptRun

_TOGETHER = 2.0
"""The most seconds between the harms of ranks that share one update."""


def fail_if_poison_was_saved(run: ScriptRun) -> None:
    """Put back the harm of weights that the script left behind, if it has saved them as one of its results.

    A sweep is let save its diverged trials, since it is there to find them.
    """
    for observation in run.observations:
        for incident in observation.incidents:
            is_a_stage = incident.recovery == "replaced" and not incident.is_in_a_series
            if is_a_stage and not observation.harm and (file := first_poisoned(run, incident.harm.moment.clock)):
                observation.fail_after_all(incident, f"It went on to train other weights, but {file} is poisoned.")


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
