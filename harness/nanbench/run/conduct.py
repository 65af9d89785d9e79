"""One trial from start to record: the run, then the replays that trace a baseline's failure."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nanbench.probe import replaying
from nanbench.probe.attempt import Report
from nanbench.probe.observation import ANOMALY_DETECTOR
from nanbench.results.records import ReplayRecord, ScenarioRecord, TrialRecord
from nanbench.run.job import Aborted, Job, Outcome
from nanbench.run.recording import first_detections, record_of
from nanbench.scenario import BASELINE

_MARGIN = 2
_TRACING_SLOWDOWN = 4


def conduct(scenario: ScenarioRecord, job: Job, run: Callable[[Job], Outcome]) -> TrialRecord:
    first = run(job)
    record = record_of(scenario, job, first)
    if job.variant != BASELINE or record.status != "failed" or isinstance(first, Aborted):
        return record
    return record.model_copy(update=_trace(scenario, job, run, first, record))


def _trace(
    scenario: ScenarioRecord, job: Job, run: Callable[[Job], Outcome], first: Report, record: TrialRecord
) -> dict[str, Any]:
    harm = replaying.first_harm(first.observations)
    if harm is None:
        note = "The run stopped itself before the value reached a gradient or an exception."
        return {"replay": ReplayRecord(outcome="untraceable", traced_from=0, note=note)}
    changes: dict[str, Any] = {}
    for replays in replaying.windows(first.observations, _MARGIN, check_anomaly=True):
        harmed = next(seen.process for seen in first.observations if seen.harm is harm)
        # In updates of the whole trial, which several processes may have shared.
        start = 1 + replays[harmed].trace_from * harm.moment.update // harm.own_update
        second = run(replace(job, replays=replays, timeout=_TRACING_SLOWDOWN * job.timeout))
        if isinstance(second, Aborted):
            return {"replay": ReplayRecord(outcome="failed", traced_from=start, note=second.reason)}
        if how := replaying.divergence(first.observations, second.observations):
            note = f"The replay diverged: {how}."
            return {"replay": ReplayRecord(outcome="diverged", traced_from=start, note=note)}
        changes = _anomaly_detection(record, second, scenario.budget)
        origin = replaying.traced_origin(second.observations)
        notes = " ".join(note for seen in second.observations for note in seen.notes)
        if origin is None or origin.cause == "found":
            where = f" It was already non-finite when read at {origin.file}:{origin.line}." if origin else ""
            note = f"The replay failed alike, but no traced operation made the value.{where} {notes}".strip()
            changes["replay"] = ReplayRecord(outcome="untraceable", traced_from=start, note=note)
            continue
        changes |= {
            "origin": origin,
            "replay": ReplayRecord(outcome="matched", traced_from=start, note=notes),
        }
        signs = [record.detections.get(name) for name in ("env_io", "numpy_warning")]
        if origin.cause != "entered" or not any(sign is not None and sign < start for sign in signs):
            break
    return changes


def _anomaly_detection(record: TrialRecord, replay: Report, budget: int) -> dict[str, Any]:
    """Place detect_anomaly among the first run's detections, where the replay saw it fire."""
    replayed = first_detections(replay, budget)
    if ANOMALY_DETECTOR not in replayed:
        return {"detections": record.detections | {ANOMALY_DETECTOR: None}}
    order = list(replayed)
    earlier = [name for name in record.detections if name in order[: order.index(ANOMALY_DETECTOR)]]
    detections = {name: record.detections[name] for name in earlier}
    detections[ANOMALY_DETECTOR] = replayed[ANOMALY_DETECTOR].update
    seen = next(s for s in replay.observations if s.detections.get(ANOMALY_DETECTOR) is replayed[ANOMALY_DETECTOR])
    messages = record.messages | {ANOMALY_DETECTOR: seen.messages[ANOMALY_DETECTOR]}
    return {"detections": detections | record.detections, "messages": messages}
