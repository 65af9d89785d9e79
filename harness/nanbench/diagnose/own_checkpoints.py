"""Judging the checkpoints that the script itself has saved: which to resume from, and which are poisoned."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import replace
from pathlib import Path

from nanbench.analysis.recoveries import clocks_of_weights_left_behind
from nanbench.checkpoints import Checkpoint, inspect_checkpoint
from nanbench.checkpoints.read.distributed_files import SHARD_SUFFIX
from nanbench.checkpoints.read.rllib_files import is_rllib_checkpoint
from nanbench.errors import InputError
from nanbench.evidence.runs import SavedCheckpoint
from nanbench.process.script_run import ScriptRun

_MOST_INSPECTED = 32


def newest_good(run: ScriptRun, update: int, clock: float) -> SavedCheckpoint | None:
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
    whole = next(filter(is_rllib_checkpoint, reversed(best.path.parents)), _whole(best.path))
    return replace(saved[best.path], path=str(whole))


def poisoned_after_recoveries(run: ScriptRun) -> SavedCheckpoint | None:
    """Returns a poisoned checkpoint that was saved after a harm whose weights the run left behind, if there is one."""
    with contextlib.suppress(OSError):  # the script may be removing its checkpoints meanwhile
        for since in reversed(clocks_of_weights_left_behind(run)):
            late = [each for each in _saved_by(run).values() if each.clock > since and not each.is_kept]
            for each in (*late[: _MOST_INSPECTED // 2], *late[-_MOST_INSPECTED // 2 :]):
                if (checkpoint := _inspected(Path(each.path))) and checkpoint.poisoned:
                    return each
    return None


def kept_files(run: ScriptRun) -> list[str]:
    return [each.path for each in _saved_by(run).values() if each.is_kept]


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
    whole = _whole(path)
    found = _inspect_once(whole, max(_written_at(path), _written_at(whole)))
    return found and replace(found, path=path)


def _whole(file: Path) -> Path:
    """Returns the folder of a rank's shards, which can be judged only together, and any other file as it is."""
    return file.parent if file.suffix == SHARD_SUFFIX else file


@functools.lru_cache(maxsize=4 * _MOST_INSPECTED)
def _inspect_once(path: Path, written_at: float) -> Checkpoint | None:
    try:
        return inspect_checkpoint(path)
    except InputError:
        return None
