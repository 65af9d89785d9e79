"""Planning the replays of a harmed run, and telling whether one has repeated it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nanbench.evidence.observation import SAMPLED, Observation
from nanbench.evidence.outcome import first_harm
from nanbench.evidence.plans import ReplayPlan, TracePlan
from nanbench.evidence.runs import Replay

MARGIN_OF_A_SCRIPT = 64
"""Where a script's rollouts begin is not known, so tracing starts this many updates before the harm."""
_WIDENING = 32
Observations = Sequence[Observation]


def replay_plans(
    first_run: Observations, margin: int, check_anomaly: bool = False, is_fresh: bool = False
) -> Iterator[ReplayPlan]:
    """Yield plans that each trace from earlier than the last. The final one traces everything.

    The first begins at least `margin` updates before the harm. It also begins before the rollout that fed the harm,
    unless the value `is_fresh`, which means that it is known to have been made in the failing update.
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
        is_sampled = not learner.env_steps and reference.kind not in SAMPLED and harmed.clean_until is not None
        earliest = harmed.clean_until or 0 if is_sampled else reference.rollout_start
        starts[learner.process] = max(0, min(end if is_fresh else earliest, end - margin))
    while True:
        replays = {
            each.process: TracePlan(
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


def divergence(first_run: Observations, replay: Observations, exact: bool) -> str | None:
    """Say how the replay differed from the first run, if it did. Unless `exact`, it need only fail alike."""
    departures = [observation.diverged_at for observation in replay if observation.diverged_at]
    if departures and exact:
        return f"its weights differed from the first run's at update {min(departures)}"
    expected, got = first_harm(first_run), first_harm(replay)
    assert expected is not None
    if got is None:
        return "it did not fail"
    # The update at which a sample notices harm varies.
    same_time = got.moment.update == expected.moment.update or expected.kind in SAMPLED
    kinds = [{each.harm.kind for each in run if each.harm} for run in (first_run, replay)]
    if not (got.kind == expected.kind and same_time if exact else kinds[0] & kinds[1]):
        return f"it failed at update {got.moment.update} ({got.kind}), not {expected.moment.update} ({expected.kind})"
    return None


def replay_of(plan: ReplayPlan) -> Replay:
    """Returns the record of a replay that has not been run yet."""
    is_whole = not any(each.trace_from for each in plan.processes.values())
    return Replay(plan.traced_from, is_whole, plan.is_exact)
