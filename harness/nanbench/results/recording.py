"""The format of evidence.json. docs/results-format.md describes it."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from pydantic import ConfigDict
from pydantic_core import to_json

from nanbench.evidence.causes import Illustration
from nanbench.evidence.edits import Edit
from nanbench.evidence.flow import Flow, Line
from nanbench.evidence.observation import Observation
from nanbench.evidence.runs import Replay, Run, SavedCheckpoint
from nanbench.files import escaped
from nanbench.redaction.redactor import Redactor
from nanbench.results.base import Record
from nanbench.results.records import Count

MOST_QUANTITIES = 24_000
"""The most measured values that are kept of one run, which is six full flows."""
MOST_WHOLE_PROCESSES = 256


class Recording(Record):
    """All that the analysis reads of a diagnosis."""

    model_config = ConfigDict(allow_inf_nan=True)

    format: Literal[1] = 1
    is_running: bool = False
    command: list[str]
    options: list[str] = []
    seed: Count
    trace_from: Count | None = None
    """The update from which the first run was itself traced."""
    first_run: Run
    replays: list[Replay] = []
    saved: list[str] = []
    """The names of the files beside the diagnosis that hold the last good state and the operation's inputs."""
    kept: list[str] = []
    """The paths of nanbench's copies of good checkpoints."""
    poisoned: SavedCheckpoint | None = None
    """A poisoned checkpoint that was saved after a harm whose weights the run left behind."""
    resume_from: SavedCheckpoint | None = None
    """The newest finite checkpoint from before things went wrong."""
    scenarios: list[Illustration] = []
    """The installed scenarios that illustrate a kind of fault, if the run was harmed."""
    folder: str = ""
    """The folder in which the command was run."""
    made: list[str] = []
    """The files and folders there that a harmed run has made."""
    edits: list[Edit] = []
    """The candidate edits, which were placed in the user's files as those were then."""
    notes: list[str] = []
    """Sentences on what could not be recorded."""


class _StoredLine(Record):
    line: Line


def pack(recording: Recording, redactor: Redactor) -> bytes:
    """Returns the content of evidence.json, with its size bounded and its secrets hidden."""
    fields = {name: _plain(value, {}) for name, value in recording}
    return to_json(redactor.fields(fields), inf_nan_mode="strings")


def unpack(fields: dict[str, Any]) -> Recording:
    """Returns the recording in the parsed content of evidence.json. Raises ValueError if that is damaged."""
    try:
        replays = [each | {"run": each["run"] and _unpacked(each["run"])} for each in fields["replays"]]
        return Recording.model_validate(fields | {"first_run": _unpacked(fields["first_run"]), "replays": replays})
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a part of it is missing or misplaced ({error})") from None


# A run stores each measured statement once, under "statements", and its text under "source". Wherever the statement is
# meant, {"statement": POSITION} stands for it. The rules compare statements by identity, which is kept in this way.


def _plain(value: Any, statements: dict[Line, int]) -> Any:
    if isinstance(value, str):
        return escaped(value)
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, Line):
        if value.made_by:
            statements.setdefault(value.made_by, len(statements))  # so that it is read first
        return {"statement": statements.setdefault(value, len(statements))}
    if isinstance(value, Run):
        return _packed(_bounded(value))
    if dataclasses.is_dataclass(value):
        return _fields_of(value, statements)
    if isinstance(value, dict):
        return {escaped(str(key)): _plain(item, statements) for key, item in value.items()}
    return [_plain(item, statements) for item in (sorted(value) if isinstance(value, (set, frozenset)) else value)]


def _fields_of(value: Any, statements: dict[Line, int]) -> dict[str, Any]:
    return {name: _plain(item, statements) for name, item in vars(value).items()}


def _packed(run: Run) -> dict[str, Any]:
    statements: dict[Line, int] = {}
    fields = _fields_of(run, statements)
    stored = [_fields_of(each, statements) for each in list(statements)]
    source: dict[str, dict[int, str]] = defaultdict(dict)
    for excerpt in (each["excerpt"] for each in stored):
        lines = excerpt.pop("lines")
        source[excerpt["file"]].update(enumerate(lines, excerpt["first_line"]))
        excerpt["length"] = len(lines)
    passages = [passage for file, lines in source.items() for passage in _passages(file, lines)]
    return fields | {"statements": stored, "source": passages}


def _passages(file: str, lines: dict[int, str]) -> Iterator[dict[str, Any]]:
    """Yield each stretch of consecutive lines, so that a secret which goes over several can be recognised."""
    for _, group in itertools.groupby(enumerate(sorted(lines)), key=lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in group]
        yield {"file": file, "first_line": numbers[0], "lines": [lines[number] for number in numbers]}


def _unpacked(run: dict[str, Any]) -> Any:
    source: dict[str, dict[int, str]] = defaultdict(dict)
    for passage in run["source"]:
        source[passage["file"]].update(enumerate(passage["lines"], passage["first_line"]))
    statements: list[Line] = []
    for stored in run["statements"]:
        excerpt = stored["excerpt"]
        lines = [source[excerpt["file"]][excerpt["first_line"] + offset] for offset in range(excerpt["length"])]
        fields = _resolved(stored, statements) | {"excerpt": excerpt | {"lines": lines}}
        statements.append(_StoredLine(line=fields).line)
    return _resolved({name: value for name, value in run.items() if name != "statements"}, statements)


def _resolved(value: Any, statements: list[Line]) -> Any:
    if isinstance(value, list):
        return [_resolved(item, statements) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"statement"} and type(value["statement"]) is int:
        return statements[value["statement"]]
    return {name: _resolved(item, statements) for name, item in value.items()}


def _bounded(run: Run) -> Run:
    """Returns the run with as much as is stored of it. What bears on the harm that stands is the last to go."""
    room = MOST_QUANTITIES

    def if_it_fits(flow: Flow | None) -> Flow | None:
        nonlocal room
        size = sum(len(each.quantities) for each in (flow, flow and flow.at_a_jump) if each)
        if size > room:
            return None
        room -= size
        return flow

    observations, searches = [replace(each) for each in run.observations], [replace(each) for each in run.searches]
    by_importance = sorted(observations, key=_importance)
    standing = Run(observations, searches).searches_of_the_harm
    others = [each for each in searches if not any(each is search for search in standing)]
    holders: list[Any] = [*standing[:1], *by_importance[:1], *standing[1:], *by_importance[1:]]
    for holder in holders:
        holder.flow = if_it_fits(holder.flow)
    for observation in by_importance:
        observation.alarms = [each for each in observation.alarms if if_it_fits(each.flow)]
        observation.incidents = [replace(each, flow=if_it_fits(each.flow)) for each in observation.incidents]
        if observation.crash:
            observation.crash = replace(observation.crash, whole_traceback="")  # only a trial's record has it
    for search in others:
        search.flow = if_it_fits(search.flow)
    for observation in by_importance[MOST_WHOLE_PROCESSES:]:
        observation.recent, observation.curves, observation.exported, observation.warned = [], {}, [], []
        observation.gradient_pattern, observation.swallowed = {}, []
    whole = {each.process for each in by_importance[:MOST_WHOLE_PROCESSES]}
    kept = [each for each in observations if each.process in whole or _bears_on_the_verdict(each)]
    return Run(kept, searches, run.exit_code, run.leftovers, run.was_interrupted, run.is_running)


def _importance(observation: Observation) -> tuple[object, ...]:
    """Returns a key that is lowest for the process that was harmed first."""
    harmed_at = observation.harm.moment.clock if observation.harm else float("inf")
    return harmed_at, not observation.exported, -observation.own_updates, not observation.warned


def _bears_on_the_verdict(observation: Observation) -> bool:
    has_a_gap = observation.is_blind or observation.unwatched
    return bool(observation.own_updates or observation.harm or observation.crash or observation.incidents or has_a_gap)
