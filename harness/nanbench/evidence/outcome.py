"""The one function that turns what a run's processes saw into a judgement of the run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from nanbench.evidence.observation import SAMPLED, Crash, Harm, Moment, Observation

POISON_DETECTORS = ("weights", "optimizer_state", "crash")
_WARNING_SIGNS = ("env_io", "policy_output", "loss", "gradients")
# What a worker raises because its parent has gone.
_ORPHANED = ("EOFError", "BrokenPipeError", "ConnectionResetError")

OutcomeKind = Literal["failed", "hidden", "suspect", "crashed", "incomplete", "guarded", "clean"]
"""The first of these that applies:

failed: a non-finite value poisoned any weights, the optimizer or a normaliser, or stopped the run.
    A refused value counts too.
hidden: non-finite gradients were rewritten, updates were skipped to the end, or an infinity made every gradient 0,
    so learning suffered under finite weights.
suspect: a number turned non-finite for good, and could not be followed to see whether it is a normaliser.
    Or a GPU kernel failed an assertion, and only tracing can tell on what.
crashed: an exception with another cause ended a process or a thread.
incomplete: the run fell short of its budget, or was not watched to its end.
guarded: there were non-finite gradients or losses, and their steps were skipped.
clean: none of these.
"""


@dataclass(frozen=True)
class Outcome:
    """The judgement of a whole run, which each front words in its own way."""

    kind: OutcomeKind
    harm: Harm | None
    crash: Crash | None
    gap: str | None
    """A sentence on what part of the run is missing, if any is."""
    updates: int
    detections: dict[str, Moment]
    """Each detector's first moment in any process, in the order that they fired."""

    @property
    def is_harmed(self) -> bool:
        return self.kind in ("failed", "hidden")


def judge(observations: Sequence[Observation], budget: int | None = None, updates: int | None = None) -> Outcome:
    """Judge a run. A trial has a `budget` of updates, and its own count of the `updates` that it took."""
    updates = count_steps(observations, lambda each: each.own_updates) if updates is None else updates
    detections = first_detections(observations)
    # A framework finishes its iteration, but what begins past the budget is outside the experiment.
    is_poisoned = any(name in POISON_DETECTORS and at.update <= (budget or math.inf) for name, at in detections.items())
    last = math.inf if is_poisoned or budget is None else budget
    harm, crash = first_harm(observations), _first_crash(observations)
    if harm and harm.moment.update > last:
        harm = None
    if crash and crash.is_harm and not is_poisoned:
        crash = None
    gap = _gap(observations, budget, updates)
    kind: OutcomeKind
    if is_poisoned or _gave_up(harm, crash, detections, budget, updates):
        kind = "failed"
    elif harm and not harm.is_confirmed:
        kind = "suspect"
    elif harm:
        kind = "failed" if harm.kind in SAMPLED else "hidden"
    elif crash or gap:
        kind = "crashed" if crash else "incomplete"
    else:
        skipped = first_skipped(observations, detections)
        kind = "guarded" if skipped and skipped.update <= last else "clean"
    return Outcome(kind, harm, crash, gap, updates, detections)


def first_harm(observations: Sequence[Observation]) -> Harm | None:
    """Returns the earliest harm. One that was sampled counts last, because it may be only a suspect or an effect."""
    harms = [observation.harm for observation in observations if observation.harm]
    return min(harms, key=lambda harm: (harm.kind in SAMPLED, not harm.is_confirmed, harm.moment.clock), default=None)


def first_skipped(observations: Sequence[Observation], detections: dict[str, Moment]) -> Moment | None:
    """Returns when gradients were first bad, or a guard first held back an update."""
    moments = (detections.get("gradients"), *(observation.first_held_back for observation in observations))
    return min(filter(None, moments), key=lambda moment: moment.order, default=None)


def first_detections(observations: Sequence[Observation]) -> dict[str, Moment]:
    events = (event for observation in observations for event in observation.detections.items())
    firsts: dict[str, Moment] = {}
    for name, moment in sorted(events, key=lambda event: event[1].order):
        firsts.setdefault(name, moment)
    return firsts


def count_steps(observations: Sequence[Observation], count_of: Callable[[Observation], int]) -> int:
    """Add up a count of optimizer steps over a run. The ranks of a process group take each step together."""
    by_rank: Counter[int | None] = Counter()
    for observation in observations:
        by_rank[observation.rank] += count_of(observation)
    return by_rank.pop(None, 0) + max(by_rank.values(), default=0)


def _first_crash(observations: Sequence[Observation]) -> Crash | None:
    """Returns the exception that explains the others, since one process's death often takes the rest with it."""
    crashes = [
        observation.crash
        for observation in observations
        if observation.crash
        and (observation.crash.type not in _ORPHANED or observation.own_updates or observation.process == "main")
    ]
    return min(crashes, key=lambda crash: (not crash.is_harm, crash.type in _ORPHANED, crash.clock), default=None)


def _gave_up(
    harm: Harm | None, crash: Crash | None, detections: dict[str, Moment], budget: int | None, updates: int
) -> bool:
    """Whether the training code ended the run itself, in answer to a non-finite value."""
    if harm and harm.kind == "stopped":
        return True
    if budget is None or updates >= budget:
        return False
    has_just_fired = any(name in _WARNING_SIGNS and at.update >= updates for name, at in detections.items())
    return bool(harm and harm.kind == "skipped") or (has_just_fired and not crash)


def _gap(observations: Sequence[Observation], budget: int | None, updates: int) -> str | None:
    if unwatched := next(filter(None, (observation.unwatched for observation in observations)), None):
        return unwatched
    if budget is not None and updates < budget:
        return f"train() returned after {updates} of {budget} updates, while trial.running was true"
    for observation in observations:
        who = "The script" if observation.process == "main" else f"The script's process {observation.process}"
        if observation.is_blind:
            return f"{who} could not be watched to its end."
        if observation.own_updates and not observation.is_closed:
            return f"{who} trained, but was not seen to end. It may have been killed."
        if observation.running_threads and budget is None:  # a trial is over when its budget is spent
            return f"{who} ended while the thread {observation.running_threads[0]}, which trains, was still running."
    return None
