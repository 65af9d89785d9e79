"""Inspecting everything that the user named, and finding the last good checkpoint of each run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nanbench.checkpoints.inspection import NotACheckpoint, inspect_checkpoint
from nanbench.checkpoints.judge.findings import Checkpoint
from nanbench.checkpoints.judge.ordering import Timeline, timelines
from nanbench.checkpoints.read.formats import NUMPY, PICKLE
from nanbench.checkpoints.read.limits import Refused
from nanbench.checkpoints.read.listing import files_under
from nanbench.checkpoints.read.rllib_files import is_rllib_checkpoint
from nanbench.errors import InputError

# A file with such a name is reported even when its content is not recognised.
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".pth.tar")
_MAY_BE_CUT_SHORT = (".zip", ".pkl", ".bin")


@dataclass(frozen=True)
class Run:
    """The checkpoints of one folder."""

    folder: Path
    order: str
    last_good: Path | None
    last_clean: Path | None
    """Differs from `last_good` when that one has warnings."""
    first_poisoned: Path | None


@dataclass(frozen=True)
class Unreadable:
    path: Path
    error: str
    was_named: bool


@dataclass
class Survey:
    checkpoints: list[Checkpoint] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        """The command's exit code. A file cut short by a dying run does not hide that the run was poisoned."""
        if any(failure.was_named for failure in self.unreadable):
            return 2
        if any(checkpoint.poisoned for checkpoint in self.checkpoints):
            return 1
        return 2 if self.unreadable else 0


def survey_paths(paths: Iterable[Path], trust: bool = False) -> Survey:
    """Inspect files, RLlib checkpoints and folders of either. What cannot be read is listed, not raised."""
    result = Survey()
    for path in dict.fromkeys(paths):
        try:
            if path.is_dir() and not is_rllib_checkpoint(path):
                _survey_folder(path, trust, result)
            else:
                result.checkpoints.append(inspect_checkpoint(path, trust))
        except InputError as error:
            result.unreadable.append(Unreadable(path, str(error), was_named=True))
        except (Refused, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            result.unreadable.append(Unreadable(path, f"{path}: {reason}", was_named=True))
    return result


def _survey_folder(folder: Path, trust: bool, result: Survey) -> None:
    found: dict[Path, Checkpoint | None] = {}
    unfamiliar: dict[Path, Checkpoint | None] = {}
    for path in files_under(folder, is_whole=is_rllib_checkpoint):
        try:
            checkpoint = inspect_checkpoint(path, trust)
        except InputError as error:
            if _should_have_opened(path, error):
                found[path] = None
                result.unreadable.append(Unreadable(path, str(error), was_named=False))
                continue
        else:
            if checkpoint.format == NUMPY and not checkpoint.names_weights:
                unfamiliar[path] = checkpoint
                continue
            if checkpoint.holds_model or checkpoint.format != PICKLE:
                found[path] = checkpoint
                continue
        result.passed_over.append(path)
    # Beside checkpoints, numpy files are mostly logs, such as Stable-Baselines3's evaluations.npz.
    result.passed_over += unfamiliar if found else ()
    found = found or unfamiliar
    if not found:
        raise Refused("no checkpoints in this folder")
    for timeline in timelines(folder, list(found)):
        in_order = (found[path] for save_point in timeline.save_points for path in save_point.paths)
        result.checkpoints += [checkpoint for checkpoint in in_order if checkpoint]
        result.runs.append(_run(timeline, found))


def _should_have_opened(path: Path, error: InputError) -> bool:
    name = path.name.lower()
    if name.endswith(_CHECKPOINT_SUFFIXES):
        return True
    if not isinstance(error, NotACheckpoint):
        return path.exists() and not name.endswith((".npz", ".npy"))
    return name.endswith(_MAY_BE_CUT_SHORT) and path.is_file() and path.stat().st_size == 0


def _run(timeline: Timeline, found: dict[Path, Checkpoint | None]) -> Run:
    last_good = last_clean = first_poisoned = unplaced = None
    for save_point in timeline.save_points:
        saved = [checkpoint for path in save_point.paths if (checkpoint := found[path])]
        poisoned = [checkpoint for checkpoint in saved if checkpoint.poisoned]
        models = [checkpoint for checkpoint in saved if checkpoint.holds_model]
        if poisoned and save_point.is_placed:
            first_poisoned = first_poisoned or save_point.folder or poisoned[0].path
        elif poisoned:
            unplaced = unplaced or save_point.folder or poisoned[0].path
        elif models and sum(checkpoint.verdict != "partly read" for checkpoint in saved) == len(save_point.paths):
            last_good = save_point.folder or max(models, key=lambda checkpoint: checkpoint.size_as_a_model).path
            if all(checkpoint.verdict == "clean" for checkpoint in saved):
                last_clean = last_good
    return Run(timeline.folder, timeline.order, last_good, last_clean, first_poisoned or unplaced)
