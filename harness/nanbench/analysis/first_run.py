"""What the first run has established about the origin, with no second one."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from nanbench.analysis.replays import SearchResult, has_device_assert, read_origin, traced_origin, without_origin
from nanbench.evidence.origin import FoundBy, Origin
from nanbench.evidence.outcome import first_harm
from nanbench.probe.agent.shared_folder import SearchReport
from nanbench.process.script_run import ScriptRun

_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class OriginEvidence:
    """What is known of a harm's origin so far."""

    search: SearchResult
    found_by: FoundBy | None = None
    process: str | None = None
    """The one in which the origin was found."""
    suspects: list[Origin] = field(default_factory=list)
    next_command: str = ""
    """The command that would trace the run from before the value's birth."""


def read_first_run(run: ScriptRun, traced_from: int | None) -> OriginEvidence:
    """Take the origin from the trace if the run had one, and else from the searches inside its processes."""
    observations = run.observations
    if traced_from:
        search = read_origin(observations, observations, traced_from, is_whole=traced_from == 1)
        if search.origin:
            return OriginEvidence(search, "trace")
    else:
        search = SearchResult("untraceable", 0, observations, note=_why_not_found(run))
    found = [each for each in run.searches_of_the_harm if each.origin and each.origin.is_birth]
    if best := min(found, key=lambda each: (each.found_by == "recurrence", _clock(each)), default=None):
        return OriginEvidence(SearchResult("matched", 0, observations, origin=best.origin), best.found_by, best.process)
    if (origin := traced_origin(observations)) and origin.is_birth:  # from a process that has no torch
        return OriginEvidence(SearchResult("matched", 0, observations, origin=origin), "warning")
    is_refusal = any(each.harm and each.harm.kind == "refused" for each in observations)
    return OriginEvidence(replace(search, origin=None), suspects=[] if is_refusal else _suspects(run))


def _clock(search: SearchReport) -> float:
    return search.origin.clock if search.origin else 0.0


def _why_not_found(run: ScriptRun) -> str:
    harm = first_harm(run.observations)
    if why := without_origin(run.observations):
        return why
    if has_device_assert(run.observations):
        return "Only a traced run can tell what the assertion failed on."
    if harm and harm.kind == "normaliser":
        return "The normaliser was already non-finite when it was sampled."
    if arrival := next(filter(None, (search.arrival for search in run.searches_of_the_harm)), None):
        where = f"{arrival.file}:{arrival.line}"
        return f"The value is older than the code that could be run again: it was already non-finite at {where}."
    if run.is_running and any(search.is_under_way for search in run.searches_of_the_harm):
        return "It is being sought in a copy of the process."
    if run.is_running and any(not search.is_done for search in run.searches_of_the_harm):
        return "It will be sought when the script ends, or when you interrupt it."
    if any(not search.is_done for search in run.searches_of_the_harm):
        return "The search inside the process did not finish."
    if any(search.was_redone for search in run.searches_of_the_harm):
        return "The failing code was run again inside the process, and did not fail in the same way."
    return "The failing code could not be run again inside the process."


def _suspects(run: ScriptRun) -> list[Origin]:
    """Returns births that were seen but not shown to have done the harm, and then the latest of numpy's warnings."""
    warned = sorted(
        (each for observation in run.observations for each in observation.warned), key=lambda each: -each.clock
    )
    by_line: dict[tuple[str, int], Origin] = {}
    for suspect in (*(each for search in run.searches_of_the_harm for each in search.suspects), *warned):
        by_line.setdefault((suspect.file, suspect.line), suspect)
    return list(by_line.values())[:_MOST_SUSPECTS]
