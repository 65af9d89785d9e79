"""Finding the origin of a run's harm by running it again under the tracer. Trials and `diagnose` both do it here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nanbench.analysis.causes.data import is_settled
from nanbench.analysis.causes.root_cause import root_cause
from nanbench.evidence.causes import RootCause
from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import Observation, Replay, ReplayPlan
from nanbench.evidence.origin import NO_ORIGIN_OF_A_REFUSAL, FoundBy, Origin, continued, possible_sources
from nanbench.evidence.outcome import first_detections, first_harm, judge
from nanbench.probe.agent.shared_folder import SearchReport
from nanbench.process.script_run import ScriptRun

_WIDENING = 32
_RACED = "Workers race, so no two runs are alike. The origin is that of a run that failed alike."
_WITHOUT_ORIGIN = {
    "refused": NO_ORIGIN_OF_A_REFUSAL,
    "zeroed": "The infinity left only zeros behind it, which the tracer does not follow.",
}
Run = Sequence[Observation]
_MOST_SUSPECTS = 3


class ReplayFailed(Exception):
    """The run could not be repeated. The message says why."""


@dataclass(frozen=True)
class SearchResult:
    """What came of looking for an origin."""

    result: Literal["matched", "diverged", "untraceable", "failed"]
    traced_from: int
    first_run: Run
    """With a normaliser's harm, which is only sampled, dated exactly if tracing could."""
    traced_run: Run = ()
    origin: Origin | None = None
    note: str = ""
    """Why there is no origin, or a caution about the one that there is. For `diverged`, a clause on how."""
    measured: Sequence[Flow] = ()
    """What the harmed process measured when it ran the failing code again."""

    @property
    def has_repeated(self) -> bool:
        """Whether there is a traced run that failed as the first did."""
        return bool(self.traced_run) and self.result in ("matched", "untraceable")


def find_origin(
    first_run: Run, run_again: Callable[[ReplayPlan], Run], margin: int, check_anomaly: bool = False
) -> SearchResult:
    """Replay a harmed run, tracing from earlier each time, until the origin is known or cannot be.

    `run_again` carries out one plan, and may raise `ReplayFailed`. A GPU kernel's failed assertion is replayed too,
    and if the tracer finds a bad value behind it, the search's `first_run` has that harm in its place.
    """
    if why := without_origin(first_run):
        return SearchResult("untraceable", 0, first_run, note=why)
    found = None
    for plan in windows(first_run, margin, check_anomaly):
        try:
            traced_run = run_again(plan)
        except ReplayFailed as failure:
            return found or SearchResult("failed", plan.traced_from, first_run, note=str(failure))
        first_run = _with_assert_explained(first_run, traced_run, plan.is_exact)
        if has_device_assert(first_run) and (why := why_not_a_value(traced_run)):
            return SearchResult("untraceable", plan.traced_from, first_run, traced_run, note=why)
        if how := divergence(first_run, traced_run, plan.is_exact):
            return found or SearchResult("diverged", plan.traced_from, first_run, traced_run, note=how)
        if why := without_origin(first_run):
            return SearchResult("untraceable", plan.traced_from, first_run, traced_run, note=why)
        is_whole = not any(replay.trace_from for replay in plan.replays.values())
        search = read_origin(first_run, traced_run, plan.traced_from, is_whole)
        if search.origin and divergence(first_run, traced_run, exact=True):
            search = replace(search, note=f"{_RACED} {search.note}".strip())
        found = search if search.origin else found
        if search.origin and is_settled(search.origin, flows_of(traced_run)):
            break
    return found or search


def without_origin(run: Run) -> str:
    """Say why the run's harm has no origin to look for, if it has none."""
    harm = first_harm(run)
    return _WITHOUT_ORIGIN.get(harm.kind, "") if harm else ""


def has_device_assert(run: Run) -> bool:
    harm = first_harm(run)
    return harm is not None and harm.kind == "device_assert"


def why_not_a_value(traced_run: Run) -> str:
    """Say what a traced run died of, if that was no non-finite value."""
    crash, harm = judge(traced_run).crash, first_harm(traced_run)
    if has_device_assert(traced_run):
        return "It failed under the tracer too, in no operator that is checked. CUDA_LAUNCH_BLOCKING=1 shows its line."
    if crash and not harm:
        return f"Under the tracer it died of something other than a non-finite value: {crash.first_line}."
    return ""


def flows_of(run: Run) -> list[Flow]:
    """Returns what each process measured, beginning with the one that was harmed first."""
    harm = first_harm(run)
    return [each.flow for each in sorted(run, key=lambda each: each.harm is not harm) if each.flow]


def root_cause_of(search: SearchResult) -> RootCause | None:
    """Returns the root cause of a search's harm."""
    harm = first_harm(search.first_run)
    flows = [*search.measured, *flows_of(search.traced_run if search.has_repeated else search.first_run)]
    return root_cause(harm, search.origin, flows) if harm else None


def read_origin(first_run: Run, traced_run: Run, traced_from: int, is_whole: bool) -> SearchResult:
    """Take the origin from a run that was traced from that update on, or from its start if `is_whole`."""
    origin = traced_origin(traced_run)
    faults = [note for observation in traced_run for note in observation.notes]
    settled = _with_normaliser_dated(first_run, traced_run)
    if origin and origin.cause != "found" and (is_whole or not _may_be_older(origin, first_run, traced_from)):
        return SearchResult("matched", traced_from, settled, traced_run, origin, " ".join(faults))
    sentences = ["No traced operation made the value."]
    if origin:
        sentences.append(f"It was already non-finite when {origin.file}:{origin.line} read it.")
    if not is_whole:
        sentences.append("It may be older than the first traced update.")
    return SearchResult("untraceable", traced_from, settled, traced_run, note=" ".join([*sentences, *faults]))


def windows(first_run: Run, margin: int, check_anomaly: bool = False) -> Iterator[ReplayPlan]:
    """Yield plans that each trace from earlier than the last. The final one traces everything.

    The first begins before the rollout that fed the harm, and at least `margin` updates before the harm.
    """
    harm = first_harm(first_run)
    assert harm is not None
    learners = [observation for observation in first_run if observation.own_updates or observation.harm]
    harmed = next(observation for observation in learners if observation.harm is harm)
    is_exact = sum(observation.own_updates > 0 for observation in learners) <= 1
    ends, starts = {}, {}
    for learner in learners:
        # A process that was not harmed is traced from the same count of its own updates.
        reference = learner.harm or harm
        ends[learner.process] = end = min(reference.own_update - 1, learner.own_updates)
        # A scenario says where its rollouts begin. For a script, the samples of its arrays have to stand in.
        is_sampled = not learner.env_steps and reference.kind != "normaliser" and harmed.clean_until is not None
        earliest = harmed.clean_until or 0 if is_sampled else reference.rollout_start
        starts[learner.process] = max(0, min(earliest, end - margin))
    while True:
        replays = {
            each.process: Replay(
                starts[each.process],
                each.landmarks,
                check_anomaly,
                each.trains_in_a_thread,
                each.harm,
                recovers_before=(each.harm.own_update if each.harm else each.own_updates + 1) if each.incidents else 0,
            )
            for each in learners
        }
        # In updates of the whole run, which several processes may have shared.
        yield ReplayPlan(replays, 1 + starts[harmed.process] * harm.moment.update // harm.own_update, is_exact)
        if not any(starts.values()):
            return
        starts = {name: max(0, ends[name] - _WIDENING * max(1, ends[name] - start)) for name, start in starts.items()}


def divergence(first_run: Run, replay: Run, exact: bool) -> str | None:
    """Say how the replay differed from the first run, if it did. Unless `exact`, it need only fail alike."""
    departures = [observation.diverged_at for observation in replay if observation.diverged_at]
    if departures and exact:
        return f"its weights differed from the first run's at update {min(departures)}"
    expected, got = first_harm(first_run), first_harm(replay)
    assert expected is not None
    if got is None:
        return "it did not fail"
    # A normaliser is only sampled, so the update at which it is noticed varies.
    same_time = got.moment.update == expected.moment.update or expected.kind == "normaliser"
    kinds = [{each.harm.kind for each in run if each.harm} for run in (first_run, replay)]
    if not (got.kind == expected.kind and same_time if exact else kinds[0] & kinds[1]):
        return f"it failed at update {got.moment.update} ({got.kind}), not {expected.moment.update} ({expected.kind})"
    return None


def traced_origin(run: Run) -> Origin | None:
    """Returns the origin of the first harm, followed into another process if the value came from one."""
    harms = sorted((each.harm for each in run if each.harm), key=lambda harm: harm.moment.clock)
    origins = [harm.origin for harm in harms if harm.origin]
    # With shared weights, a process can find poison that another one made and reported a moment later.
    origin = next((o for o in origins if o.cause != "found"), origins[0] if origins else None)
    if origin is None or origin.is_birth:
        return origin
    senders = (each for each in run if not (each.harm and each.harm.origin is origin))
    sources = possible_sources(origin, (export for each in senders for export in each.exported), harms[0].moment.clock)
    return continued(sources[0], origin, "from another process") if sources else origin


def _may_be_older(origin: Origin, first_run: Run, traced_from: int) -> bool:
    """Whether a value that seems to come from outside may have been made before tracing, and waited in a buffer."""
    if origin.cause != "entered":
        return False
    detections = first_detections(first_run)
    signs = [detections[name].update for name in ("env_io", "numpy_warning") if name in detections]
    is_env_checked = any(observation.env_steps for observation in first_run)
    return not is_env_checked or any(sign < traced_from for sign in signs)


def _with_normaliser_dated(first_run: Run, traced_run: Run) -> Run:
    """Replace a normaliser's sampled harm with the traced one, which has the exact update."""
    sampled, traced = first_harm(first_run), first_harm(traced_run)
    if not (sampled and traced and sampled.kind == traced.kind == "normaliser" and traced.is_confirmed):
        return first_run
    return [replace(each, harm=traced) if each.harm is sampled else each for each in first_run]


def _with_assert_explained(first_run: Run, traced_run: Run, exact: bool) -> Run:
    """Replace a failed assertion with the harm that the traced run met in its place, if it met any by then."""
    assertion, traced = first_harm(first_run), first_harm(traced_run)
    if not (assertion and assertion.kind == "device_assert" and traced and traced.is_confirmed):
        return first_run
    if exact and (traced.moment.update > assertion.moment.update or any(each.diverged_at for each in traced_run)):
        return first_run
    source, seconds = next(each for each in traced_run if each.harm is traced), assertion.moment.seconds
    real, crash = next(each for each in first_run if each.harm is assertion), source.crash
    if real.crash and crash:  # the error that the user saw, with the tracer's reason for it
        crash = replace(real.crash, numerical=crash.numerical, is_refusal=crash.is_refusal, reason=crash.reason)
    # The readings that were on the device were lost with it. Tracing is slow, so its times are not kept.
    detections = {name: replace(at, seconds=min(at.seconds, seconds)) for name, at in source.detections.items()}
    messages = source.messages | ({"crash": crash.text} if crash else {})
    explained = replace(real, harm=traced, crash=crash, detections=detections, messages=messages)
    return [explained if each is real else each for each in first_run]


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
