"""Inspecting everything that the user named, putting each run's checkpoints in order, and finding its last good one."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nanbench.checkpoints.inspection import Checkpoint, NotACheckpoint, inspect_checkpoint
from nanbench.checkpoints.read.folders import is_one_checkpoint
from nanbench.checkpoints.read.formats import NUMPY, PICKLE, PICKLES
from nanbench.checkpoints.read.listing import files_under
from nanbench.checkpoints.read.workspace import Refused
from nanbench.errors import InputError

# A file with such a name is reported even when its content is not recognised.
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".pth.tar")
_MAY_BE_CUT_SHORT = (".zip", ".pkl", ".bin")
_NUMBER = r"(\d{1,18}(?:\.\d{1,6})?(?:e\d{1,2})?[km]?)(?![a-z\d])"
_UNIT = r"(?:(?:time)?steps?|iter(?:ation)?s?|updates?|frames?)"
_LABELLED = (re.compile(rf"(?<![a-z]){_UNIT}[-_= ]?{_NUMBER}"), re.compile(rf"(?<![a-z\d]){_NUMBER}[-_ ]{_UNIT}"))
_NOT_A_STEP = re.compile(
    r"(?<![a-z])(seed|run|trial|fold|rank|worker|agent(?=\d)|version|v|lr|reward|rew|return|score|loss|acc|fp|bf)"
    r"[-_= ]{0,2}\d+(\.\d+)?(e-?\d+)?"
    r"|td3|a[23]c|c51|sb3|\d+-of-\d+"
)
_ANY_NUMBER = re.compile(r"(\d{1,18}(?:e\d{1,2}(?![a-z\d])|(?:\.\d{1,6})?[km](?![a-z\d]))?)")
_THE_END = re.compile(r"final|last|latest")

StepNumber = tuple[float, ...]


@dataclass(frozen=True)
class SurveyedRun:
    """The checkpoints of one folder."""

    folder: Path
    order: str
    last_good: Path | None
    last_clean: Path | None
    """The last checkpoint with no warnings, which may be older than `last_good`."""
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
    runs: list[SurveyedRun] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        """The command's exit code. A file cut short by a dying run does not hide that the run was poisoned."""
        if any(failure.was_named for failure in self.unreadable):
            return 2
        if any(checkpoint.poisoned for checkpoint in self.checkpoints):
            return 1
        return 2 if self.unreadable else 0


@dataclass(frozen=True)
class SavePoint:
    """What was saved at one point in training: one file or several."""

    paths: tuple[Path, ...]
    folder: Path | None
    """The folder named for the step, if that is what holds the files."""
    is_placed: bool
    """Whether its place in the order is known. An unnumbered checkpoint among numbered ones could be from any time."""


@dataclass(frozen=True)
class Timeline:
    folder: Path
    order: str
    save_points: tuple[SavePoint, ...]


def survey_paths(paths: Iterable[Path], trust: bool = False) -> Survey:
    """Inspect checkpoints and folders of them. What cannot be read is listed, not raised."""
    result = Survey()
    for path in dict.fromkeys(paths):
        try:
            if path.is_dir() and not is_one_checkpoint(path):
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
    for path in files_under(folder, is_whole=is_one_checkpoint):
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
            if checkpoint.holds_model or checkpoint.format not in (PICKLE, PICKLES):
                found[path] = checkpoint
                continue
        result.passed_over.append(path)
    # Beside checkpoints, numpy files are mostly logs, such as Stable-Baselines3's evaluations.npz.
    if found:
        result.passed_over += unfamiliar
    else:
        found = unfamiliar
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


def _run(timeline: Timeline, found: dict[Path, Checkpoint | None]) -> SurveyedRun:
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
    return SurveyedRun(timeline.folder, timeline.order, last_good, last_clean, first_poisoned or unplaced)


def step_in(name: str) -> StepNumber | None:
    """Returns the number that is labelled as a step if there is one, and otherwise every number that may be one."""
    text = _NOT_A_STEP.sub("_", name.lower())
    found = next((match.groups() for pattern in _LABELLED if (match := pattern.search(text))), None)
    numbers = found or _ANY_NUMBER.findall(text)
    return tuple(float(number.rstrip("km")) * {"k": 1e3, "m": 1e6}.get(number[-1], 1) for number in numbers) or None


def timelines(root: Path, paths: list[Path]) -> list[Timeline]:
    """Returns a timeline for each folder under `root` that holds checkpoints, since each may be another run."""
    runs: dict[Path, dict[Path, Path]] = defaultdict(dict)
    holds_numbered = {path.parent for path in paths if step_in(path.name)}
    for path in paths:
        # In step_900/model.pt the folder carries the step.
        carrier = path
        if path.parent != root and path.parent not in holds_numbered and step_in(path.parent.name):
            carrier = path.parent
        runs[carrier.parent][path] = carrier
    return [_timeline(folder, carriers) for folder, carriers in sorted(runs.items())]


def _timeline(folder: Path, carriers: dict[Path, Path]) -> Timeline:
    steps = {path: step_in(carrier.name) for path, carrier in carriers.items()}
    by_step = len(set(steps.values()) - {None}) > 1
    save_points: dict[tuple[int, StepNumber, str], list[Path]] = defaultdict(list)
    for path, carrier in carriers.items():
        if by_step and (step := steps[path]):
            save_points[1, step, ""].append(path)
        else:
            # Among numbered checkpoints, final.pt comes last, and best.pt could be from any time.
            rank = 2 if by_step and _THE_END.search(carrier.name.lower()) else 0
            save_points[rank, (_modified(carrier),), carrier.name].append(path)
    ordered = []
    for (rank, *_), paths in sorted(save_points.items()):
        holders = {carriers[path] for path in paths} - set(paths)
        ordered.append(SavePoint(tuple(paths), holders.pop() if len(holders) == 1 else None, rank > 0 or not by_step))
    return Timeline(folder, "step number" if by_step else "modification time", tuple(ordered))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:  # a broken link, or deleted by a run that keeps only its newest checkpoints
        return 0.0
