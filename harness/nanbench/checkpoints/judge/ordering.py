"""Putting the checkpoints of a run in training order."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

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
class SavePoint:
    """What was saved at one point in training: one file or several."""

    paths: tuple[Path, ...]
    folder: Path | None
    """The folder named for the step, if that is what holds the files."""
    is_placed: bool
    """False for an unnumbered checkpoint among numbered ones, which could be from any time."""


@dataclass(frozen=True)
class Timeline:
    folder: Path
    order: str
    save_points: tuple[SavePoint, ...]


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
