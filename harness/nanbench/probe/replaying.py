"""Where to start tracing in a replay, and whether the replay was the same run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nanbench.probe.observation import Harm, Observation, Replay
from nanbench.probe.origin import Origin, Step

_WIDENING = 32


def first_harm(observations: Sequence[Observation]) -> Harm | None:
    harms = [seen.harm for seen in observations if seen.harm]
    return min(harms, key=lambda harm: (harm.kind == "normaliser", harm.moment.clock), default=None)


def windows(first_run: Sequence[Observation], margin: int, check_anomaly: bool = False) -> Iterator[dict[str, Replay]]:
    """Plans by process, each tracing from earlier than the last. The final one traces everything.

    The first begins before the rollout that fed the harm, and at least `margin` updates before the harm.
    """
    harm = first_harm(first_run)
    assert harm is not None
    ends, starts = {}, {}
    for seen in first_run:
        # A process that was not harmed is traced from the same count of its own updates.
        reference = seen.harm or harm
        ends[seen.process] = end = min(reference.own_update - 1, seen.own_updates)
        starts[seen.process] = max(0, min(reference.rollout_start, end - margin))
    while True:
        yield {
            seen.process: Replay(starts[seen.process], seen.landmarks, check_anomaly, seen.trains_in_a_thread)
            for seen in first_run
        }
        if not any(starts.values()):
            return
        starts = {name: max(0, ends[name] - _WIDENING * max(1, ends[name] - start)) for name, start in starts.items()}


def divergence(first_run: Sequence[Observation], replay: Sequence[Observation], exact: bool = True) -> str | None:
    """How the replay differed from the first run, if it did. Racing workers can only be asked to fail alike."""
    departures = [seen.diverged_at for seen in replay if seen.diverged_at]
    if departures and exact:
        return f"its weights differed from the first run's at update {min(departures)}"
    expected, got = first_harm(first_run), first_harm(replay)
    assert expected is not None
    if got is None:
        return "it did not fail"
    # A normaliser is only sampled, so the update at which it is noticed varies.
    same_time = got.moment.update == expected.moment.update or expected.kind == "normaliser"
    kinds = [{seen.harm.kind for seen in run if seen.harm} for run in (first_run, replay)]
    if not (got.kind == expected.kind and same_time if exact else kinds[0] & kinds[1]):
        return f"it failed at update {got.moment.update} ({got.kind}), not {expected.moment.update} ({expected.kind})"
    return None


def traced_origin(replay: Sequence[Observation]) -> Origin | None:
    """The origin of the first harm, followed into another process if the value came from one."""
    harms = sorted((seen.harm for seen in replay if seen.harm), key=lambda harm: harm.moment.clock)
    origins = [harm.origin for harm in harms if harm.origin]
    # With shared weights, a process can find poison that another one made and reported a moment later.
    origin = next((o for o in origins if o.cause != "found"), origins[0] if origins else None)
    if not harms or (origin and origin.cause in ("computed", "constant")):
        return origin
    sent = [
        export
        for seen in replay
        if not (seen.harm and seen.harm.origin is origin and origin)
        for export in seen.exported
        if export.clock <= harms[0].moment.clock and (origin is None or origin.value == "nan" or export.value != "nan")
    ]
    if not sent or origin is None:
        return origin
    source = min(sent, key=lambda export: export.clock)
    arrival = Step(
        "from another process",
        origin.file,
        origin.line,
        origin.code,
        origin.phase,
        origin.update,
        origin.value,
        True,
    )
    source.path = [*source.path, arrival, *origin.path]
    return source
