"""Choosing the origin of a run's harm from all that was seen, for trials and for `diagnose` alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nanbench.analysis.causes.backward_slice import Slice, is_settled, slice_from
from nanbench.analysis.causes.leads.lead import Lead
from nanbench.analysis.causes.ranking import ranked
from nanbench.analysis.causes.root_cause import cause_in
from nanbench.analysis.replays import Observations, divergence, replay_plans
from nanbench.evidence.causes import RootCause
from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import SAMPLED, Observation
from nanbench.evidence.origin import NO_ORIGIN_OF_A_REFUSAL, FoundBy, Origin, continued, possible_sources
from nanbench.evidence.outcome import first_detections, first_harm, judge
from nanbench.evidence.plans import ReplayPlan
from nanbench.evidence.runs import Replay, Run

_MOST_SUSPECTS = 3
_RACED = "Workers race, so no two runs are alike. The origin is that of a run that failed alike."
_WITHOUT_ORIGIN = {
    "refused": NO_ORIGIN_OF_A_REFUSAL,
    "zeroed": "The infinity left only zeros behind it, which the tracer does not follow.",
}


@dataclass(frozen=True)
class ChosenOrigin:
    """The origin of a run's harm and how it was found, or why there is none."""

    run: Run
    """The first run. A sampled harm is dated exactly, and a failed assertion explained, if a replay could."""
    result: Literal["matched", "diverged", "untraceable", "failed"] = "untraceable"
    origin: Origin | None = None
    found_by: FoundBy | None = None
    process: str | None = None
    """The process in which the origin was found, if a search inside one found it."""
    suspects: list[Origin] = field(default_factory=list)
    note: str = ""
    """Why the first run gave no origin, or a caution about the one that it gave."""
    replay: Replay | None = None
    """The replay that `result` is of."""
    replay_note: str = ""
    """Why that replay gave no origin, or a caution about the one that it gave. For `diverged`, a clause on how."""
    is_final: bool = False
    """Whether tracing from earlier could add nothing."""

    @property
    def repeated(self) -> Observations:
        """What the processes of a replay saw, if it failed as the first run did."""
        run = self.replay.run if self.replay and self.result in ("matched", "untraceable") else None
        return run.observations if run else ()

    @property
    def harmed(self) -> Observation:
        """The process that was harmed first, or among ranks, the one that the value came from."""
        harm = first_harm(self.run.observations)
        assert harm
        first = next(each for each in self.run.observations if each.harm is harm)
        if first.rank is None:
            return first
        update = harm.moment.update
        sources = {self.process} | {
            each.process
            for each in (*self.run.observations, *self.repeated)
            if self.origin and each.harm and each.harm.origin is self.origin
        }

        def is_likely(rank: Observation) -> tuple[bool, ...]:
            had_a_bad_loss = "loss" in rank.detections and rank.detections["loss"].update <= update
            return rank.process in sources, had_a_bad_loss, rank is first

        # Ranks share their gradients, and so are harmed together.
        ranks = (each for each in self.run.observations if each.rank is not None)
        return max((each for each in ranks if each.harm and each.harm.moment.update == update), key=is_likely)

    @property
    def flows(self) -> list[Flow]:
        """All that was measured, a replay's first."""
        return [*_flows_of(self.repeated), *self._first_flows]

    @property
    def _first_flows(self) -> list[Flow]:
        process = self.harmed.process
        redone = [each.flow for each in self.run.searches_of_the_harm if each.flow and each.process == process]
        return [*redone, *_flows_of(self.run.observations)]

    def ranking(self) -> tuple[Slice, list[Lead]]:
        """Returns the slice and its ranked lines, by what a replay measured, or else by what the first run did."""
        harm = first_harm(self.run.observations)
        assert harm
        if self.repeated and (leads := ranked(found := slice_from(harm, self.origin, _flows_of(self.repeated)))):
            return found, leads
        found = slice_from(harm, self.origin, self._first_flows)
        return found, ranked(found)

    def root_cause(self) -> RootCause | None:
        return cause_in(*self.ranking())


def choose_origin(run: Run, replays: Sequence[Replay] = (), traced_from: int | None = None) -> ChosenOrigin:
    """Returns the origin of a harmed run. `traced_from` is the update from which that run was itself traced."""
    first = _in_the_first_run(run, traced_from)
    readings = [_in_a_replay(first, replay) for replay in replays]
    found = [each for each in readings if each.found_by == "second_run"]
    return (found or readings or [first])[-1]


def replay_until_known(
    run: Run, run_again: Callable[[ReplayPlan], Replay], margin: int, check_anomaly: bool = False
) -> list[Replay]:
    """Replay a harmed run, tracing from earlier each time, until the origin is known or cannot be.

    A GPU kernel's failed assertion is replayed too, to see whether a bad value lies behind it.
    """
    replays: list[Replay] = []
    if without_origin(run.observations):
        return replays
    first = choose_origin(run)
    is_known = bool(run.searches) and first.is_final  # then one replay is enough for `detect_anomaly`
    for plan in replay_plans(run.observations, margin, check_anomaly, is_fresh=first.found_by == "redo"):
        replays.append(run_again(plan))
        if is_known or _in_a_replay(ChosenOrigin(run), replays[-1]).is_final:
            break
    return replays


def without_origin(observations: Observations) -> str:
    """Say why the run's harm has no origin to look for, if it has none."""
    harm = first_harm(observations)
    return _WITHOUT_ORIGIN.get(harm.kind, "") if harm else ""


def has_device_assert(observations: Observations) -> bool:
    harm = first_harm(observations)
    return harm is not None and harm.kind == "device_assert"


def traced_origin(observations: Observations) -> Origin | None:
    """Returns the origin of the first harm, followed into another process if the value came from one."""
    harms = sorted((each.harm for each in observations if each.harm), key=lambda harm: harm.moment.clock)
    origins = [harm.origin for harm in harms if harm.origin]
    # With shared weights, a process can find poison that another one made and reported a moment later.
    origin = next((o for o in origins if o.cause != "found"), origins[0] if origins else None)
    if origin is None or origin.is_birth:
        return origin
    senders = (each for each in observations if not (each.harm and each.harm.origin is origin))
    sources = possible_sources(origin, (export for each in senders for export in each.exported), harms[0].moment.clock)
    return continued(sources[0], origin, "from another process") if sources else origin


def _in_the_first_run(run: Run, traced_from: int | None) -> ChosenOrigin:
    """Take the origin from the trace if the run had one, and else from the searches inside its processes."""
    observations, harm = run.observations, first_harm(run.observations)
    assert harm
    if traced_from and harm.kind == "device_assert" and traced_from < harm.moment.update:
        return ChosenOrigin(run, note=_why_not_a_value(observations), is_final=True)
    note = _why_the_search_failed(run)
    if traced_from:
        origin, note = _read_trace(observations, observations, traced_from, is_whole=traced_from == 1)
        if origin:
            return ChosenOrigin(run, "matched", origin, "trace", note=note, is_final=True)
    births = [
        (sighting, search.process)
        for search in run.searches_of_the_harm
        if (sighting := search.best_sighting) and sighting.origin.is_birth
    ]
    if births:
        best, process = min(births, key=lambda each: (each[0].found_by == "recurrence", each[0].origin.clock))
        return ChosenOrigin(run, "matched", best.origin, best.found_by, process, is_final=True)
    if (origin := traced_origin(observations)) and origin.is_birth:  # from a process that has no torch
        return ChosenOrigin(run, "matched", origin, "warning", is_final=True)
    is_suspected_normaliser = harm.kind == "normaliser" and not harm.is_confirmed
    is_final = is_suspected_normaliser or bool(without_origin(observations))
    return ChosenOrigin(run, suspects=_suspects(run), note=note, is_final=is_final)


def _in_a_replay(first: ChosenOrigin, replay: Replay) -> ChosenOrigin:
    """Returns what is known once this replay is added to the first run."""
    known = replace(first, replay=replay, result="untraceable", is_final=True)
    if replay.run is None or replay.failure:
        return replace(known, result="failed", replay_note=replay.failure)
    traced = replay.run.observations
    observations = _with_assert_explained(first.run.observations, traced, replay.is_exact)
    known = replace(known, run=replace(first.run, observations=list(observations)))
    if has_device_assert(observations) and (why := _why_not_a_value(traced)):
        return replace(known, replay_note=why)
    if how := divergence(observations, traced, replay.is_exact):
        return replace(known, result="diverged", replay_note=how)
    if why := without_origin(observations):
        return replace(known, replay_note=why)
    origin, note = _read_trace(observations, traced, replay.traced_from, replay.is_whole)
    run = replace(first.run, observations=list(_with_sampled_harm_dated(observations, traced)))
    if origin is None:
        return replace(known, run=run, replay_note=note, is_final=False)
    if divergence(observations, traced, exact=True):
        note = f"{_RACED} {note}".strip()
    is_final = is_settled(origin, _flows_of(traced))
    suspects = [] if origin.is_birth else first.suspects  # one of them may be where an arrival was made
    return ChosenOrigin(
        run, "matched", origin, "second_run", suspects=suspects, replay=replay, replay_note=note, is_final=is_final
    )


def _read_trace(
    first_run: Observations, traced: Observations, traced_from: int, is_whole: bool
) -> tuple[Origin | None, str]:
    """Returns the origin that a traced run shows, with any caution, or else None and the reason."""
    origin = traced_origin(traced)
    cautions = [note for observation in traced for note in observation.notes]
    if origin and origin.cause != "found" and (is_whole or not _may_be_older(origin, first_run, traced_from)):
        return origin, " ".join(cautions)
    sentences = ["No traced operation made the value."]
    if origin:
        sentences.append(f"It was already non-finite when {origin.file}:{origin.line} read it.")
    if not is_whole:
        sentences.append("It may be older than the first traced update.")
    return None, " ".join([*sentences, *cautions])


def _flows_of(observations: Observations) -> list[Flow]:
    """Returns what each process measured, beginning with the one that was harmed first."""
    harm = first_harm(observations)
    return [each.flow for each in sorted(observations, key=lambda each: each.harm is not harm) if each.flow]


def _why_not_a_value(traced: Observations) -> str:
    """Say what a traced run died of, if that was no non-finite value."""
    crash, harm = judge(traced).crash, first_harm(traced)
    if has_device_assert(traced):
        return "It failed under the tracer too, in no operator that is checked. CUDA_LAUNCH_BLOCKING=1 shows its line."
    if crash and not harm:
        return f"Under the tracer it died of something other than a non-finite value: {crash.first_line}."
    return ""


def _why_the_search_failed(run: Run) -> str:
    harm, searches = first_harm(run.observations), run.searches_of_the_harm
    if why := without_origin(run.observations):
        return why
    if has_device_assert(run.observations):
        return "Only a traced run can tell what the assertion failed on."
    if harm and harm.kind in SAMPLED:
        what = "The normaliser was" if harm.kind == "normaliser" else "One of the weights was"
        return f"{what} already non-finite when it was sampled."
    seen = (each.origin for search in searches for each in search.sightings)
    if arrival := next((each for each in seen if not each.is_birth), None):
        where = f"{arrival.file}:{arrival.line}"
        return f"The value is older than the code that could be run again: it was already non-finite at {where}."
    if run.is_running and any(search.is_under_way for search in searches):
        return "It is being sought in a copy of the process."
    if run.is_running and any(not search.is_done for search in searches):
        return "It will be sought when the script ends, or when you interrupt it."
    if any(not search.is_done for search in searches):
        return "The search inside the process did not finish."
    if any(search.was_redone for search in searches):
        return "The failing code was run again inside the process, and did not fail in the same way."
    return "The failing code could not be run again inside the process."


def _suspects(run: Run) -> list[Origin]:
    """Returns births that were seen but not shown to have done the harm, and then the latest of numpy's warnings."""
    if any(each.harm and each.harm.kind == "refused" for each in run.observations):
        return []
    seen = [each.origin for search in run.searches_of_the_harm for each in search.sightings if each.origin.is_birth]
    warned = [each for observation in run.observations for each in observation.warned]
    by_line: dict[tuple[str, int], Origin] = {}
    for suspect in (*seen, *sorted(warned, key=lambda each: -each.clock)):
        by_line.setdefault((suspect.file, suspect.line), suspect)
    return list(by_line.values())[:_MOST_SUSPECTS]


def _may_be_older(origin: Origin, first_run: Observations, traced_from: int) -> bool:
    """Whether a value that seems to come from outside may have been made before tracing, and waited in a buffer."""
    if origin.cause != "entered":
        return False
    detections = first_detections(first_run)
    signs = [detections[name].update for name in ("env_io", "numpy_warning") if name in detections]
    is_env_checked = any(observation.env_steps for observation in first_run)
    return not is_env_checked or any(sign < traced_from for sign in signs)


def _with_sampled_harm_dated(first_run: Observations, traced_run: Observations) -> Observations:
    """Replace a sampled harm with the traced one, which has the exact update."""
    sampled, traced = first_harm(first_run), first_harm(traced_run)
    if not (sampled and traced and sampled.kind == traced.kind and traced.kind in SAMPLED and traced.is_confirmed):
        return first_run
    return [replace(each, harm=traced) if each.harm is sampled else each for each in first_run]


def _with_assert_explained(first_run: Observations, traced_run: Observations, exact: bool) -> Observations:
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
