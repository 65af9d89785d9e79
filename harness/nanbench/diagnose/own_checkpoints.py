"""Judging the checkpoints that the script itself has saved: which to resume from, and which are poisoned."""

from __future__ import annotations

import functools
import math
from pathlib import Path

from nanbench.checkpoints import Checkpoint, inspect_checkpoint
from nanbench.checkpoints.read.rllib_files import is_rllib_checkpoint
from nanbench.errors import InputError
from nanbench.evidence.causes import History
from nanbench.probe.agent.shared_folder import SavedCheckpoint
from nanbench.process.script_run import ScriptRun

_SHARE_OF_THE_WAY = 0.1
_GEOMETRIC = 1e3
"""A value that has changed by this factor is taken to have grown or shrunk by steps that multiply."""
_MOST_INSPECTED = 32


def last_update_before_the_drift(history: History) -> int:
    """Returns the update of the last sample at which the value had gone less than a tenth of its way."""
    values = [value for _, value in history.points]
    sizes = [max(abs(value), 1e-300) for value in values]
    if sizes[-1] > _GEOMETRIC * max(sizes[0], 1.0):
        values = [math.log(max(size, 1.0)) for size in sizes]
    elif sizes[-1] * _GEOMETRIC < sizes[0]:
        values = list(map(math.log, sizes))
    way = values[-1] - values[0]
    normal = (
        at
        for (at, _), value in zip(history.points, values, strict=True)
        if (value - values[0]) * way <= _SHARE_OF_THE_WAY * way**2
    )
    return max(normal)


def newest_good(run: ScriptRun, update: int, clock: float) -> tuple[Path, SavedCheckpoint] | None:
    """Returns the newest checkpoint of a model that is finite, and was saved by this update and before this clock."""
    saved = _saved_by(run)
    early = [path for path, each in reversed(saved.items()) if each.update <= update and each.clock < clock]
    best: Checkpoint | None = None
    for path in early[:_MOST_INSPECTED]:
        is_older = best is not None and saved[path].update != saved[best.path].update
        if best and best.weights and is_older:
            break
        # What nanbench did not see, such as a shell's command, may have written over it since.
        found = _inspected(path) if saved[path].is_kept or _written_at(path) < clock else None
        is_good = found and found.holds_model and not found.poisoned and (found.weights or not is_older)
        if found and is_good and (best is None or found.size_as_a_model > best.size_as_a_model):
            best = found
    if best is None:
        return None
    return next(filter(is_rllib_checkpoint, reversed(best.path.parents)), best.path), saved[best.path]


def first_poisoned(run: ScriptRun, since: float) -> Path | None:
    """Returns a checkpoint that was saved after this clock, is still there, and is poisoned."""
    late = [path for path, each in _saved_by(run).items() if each.clock > since and not each.is_kept]
    likeliest = dict.fromkeys([*late[: _MOST_INSPECTED // 2], *late[-_MOST_INSPECTED // 2 :]])
    return next((path for path in likeliest if (found := _inspected(path)) and found.poisoned), None)


def kept_files(run: ScriptRun) -> list[Path]:
    return [path for path, each in _saved_by(run).items() if each.is_kept]


def _saved_by(run: ScriptRun) -> dict[Path, SavedCheckpoint]:
    """Returns the latest record of each file that is still there, the oldest first."""
    records = sorted(
        (item for report in run.reports for item in report.checkpoints.items()), key=lambda item: item[1].clock
    )
    return {Path(path): each for path, each in records if Path(path).is_file()}


def _written_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # the script has just removed it
        return math.inf


def _inspected(path: Path) -> Checkpoint | None:
    return _inspect_once(path, _written_at(path))


@functools.lru_cache(maxsize=4 * _MOST_INSPECTED)
def _inspect_once(path: Path, written_at: float) -> Checkpoint | None:
    try:
        return inspect_checkpoint(path)
    except InputError:
        return None
