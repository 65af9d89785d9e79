"""Inspecting one checkpoint."""

import os
from dataclasses import dataclass
from pathlib import Path

from nanbench.checkpoints.judge.optimizers import name_optimizer_state
from nanbench.checkpoints.judge.purposes import Purpose, purpose_of
from nanbench.checkpoints.judge.rules import CheckpointFinding, Kind, judge
from nanbench.checkpoints.judge.scan import summarise_all
from nanbench.checkpoints.read.contents import Contents, spell
from nanbench.checkpoints.read.distributed_files import DISTRIBUTED, SHARD_SUFFIX
from nanbench.checkpoints.read.folders import read_folder
from nanbench.checkpoints.read.formats import PICKLE, TORCH, Part, read_file
from nanbench.checkpoints.read.rebuild import Rebuilder
from nanbench.checkpoints.read.walk import walk
from nanbench.checkpoints.read.workspace import Foreign, Refused, Workspace
from nanbench.errors import InputError

_CALLS_NAMED = 4


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    format: str
    tensors: int
    values: int
    holds_model: bool
    """Whether the file holds part of a model, and not only data such as a replay buffer."""
    findings: tuple[CheckpointFinding, ...]
    names_weights: bool = True
    """Whether any array is known to be a weight, optimizer state or a normaliser, and not merely taken for one."""
    weights: int = 0
    """How many of the checkpoint's values are known to be weights."""

    @property
    def size_as_a_model(self) -> tuple[int, int]:
        """A sort key that picks the model from the files of one save, where an optimizer's state is often larger."""
        return self.weights, self.values

    @property
    def poisoned(self) -> bool:
        return any(finding.poisons for finding in self.findings)

    @property
    def verdict(self) -> str:
        kinds = {finding.kind for finding in self.findings}
        if self.poisoned:
            return "poisoned"
        if Kind.UNREAD in kinds:
            return "partly read"
        return "suspect" if kinds & {Kind.FROZEN, Kind.LARGE} else "clean"


class NotACheckpoint(InputError):
    """The file is of another kind, as opposed to a checkpoint that is damaged."""


def inspect_checkpoint(path: str | os.PathLike[str], trust: bool = False) -> Checkpoint:
    """Inspect one file, or a folder that is one checkpoint. Raises InputError if it cannot be read.

    With `trust`, a pickle that cannot be fully read as data is loaded, which runs the code that it names.
    """
    try:
        with Workspace() as workspace:
            return _inspect(Path(path), trust, workspace)
    except Foreign as refusal:
        raise NotACheckpoint(f"{path}: {refusal}") from None
    except Refused as refusal:
        raise InputError(f"{path}: {refusal}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _inspect(path: Path, trust: bool, workspace: Workspace) -> Checkpoint:
    if path.suffix == SHARD_SUFFIX and path.is_file():
        raise Refused(f"only one rank's part of a {DISTRIBUTED}: inspect its folder")
    format_name, parts = read_folder(path, workspace) if path.is_dir() else read_file(path, workspace)
    contents = Contents()
    for part in parts:
        contents.add(_contents_of(part, trust, workspace))
    name_optimizer_state(contents)

    floats = [entry for entry in contents.entries if entry.array.dtype.floating]
    summaries = summarise_all((entry.array for entry in floats), workspace.scanning)
    findings = [finding for pair in zip(floats, summaries, strict=True) if (finding := judge(*pair))]
    findings += [CheckpointFinding(Kind.UNREAD, spell(keys), reason) for keys, reason in contents.unread]
    findings += [CheckpointFinding(Kind.NOTE, spell(keys), note) for keys, note in contents.notes]
    findings.sort(key=lambda finding: list(Kind).index(finding.kind))

    tensors = [entry.array for entry in contents.entries if not entry.array.is_plain]
    purposes = [purpose_of(entry) for entry in floats]
    holds_model = any(purpose.is_in_model for purpose in purposes)
    if not tensors and not holds_model:
        raise _no_tensors(format_name, contents, trust)
    values = sum(array.count for array in tensors)
    names_weights = any(purpose.is_in_model for purpose in set(purposes) - {Purpose.TENSOR})
    weights = sum(each.array.count for each, purpose in zip(floats, purposes, strict=True) if purpose is Purpose.WEIGHT)
    return Checkpoint(path, format_name, len(tensors), values, holds_model, tuple(findings), names_weights, weights)


def _contents_of(part: Part, trust: bool, workspace: Workspace) -> Contents:
    path = (f"{part.name}:",) if part.name else ()
    rebuilder = Rebuilder(workspace)
    contents = walk(part.root, path, rebuilder, workspace.objects)
    calls = list(rebuilder.calls_not_run)
    if trust and part.format in (TORCH, PICKLE) and (calls or contents.unread or not contents.entries):
        from nanbench.checkpoints.read import trusted  # imports torch

        try:
            root = trusted.load(part)
        except (Exception, SystemExit) as error:
            reason = f"{type(error).__name__}: {str(error)[:200]}"
            contents.unread.append((path, f"loading it failed, so it was read as without --trust ({reason})"))
        else:
            return walk(root, path, trusted.LiveRebuilder(workspace), workspace.objects)
    if calls:
        named = ", ".join(calls[:_CALLS_NAMED]) + (" and others" if len(calls) > _CALLS_NAMED else "")
        note = f"did not call {named}: only the arguments were inspected; --trust makes the calls"
        contents.notes.append((path, note))
    return contents


def _no_tensors(format_name: str, contents: Contents, trust: bool) -> Refused:
    if format_name == "RLlib" and not contents.unread:
        return Refused("incomplete: this RLlib checkpoint holds no weights")
    if contents.unread:
        hint = "" if trust else "; if you trust the file, --trust loads it and runs its code"
        return Refused(f"no tensor could be read: {contents.unread[-1][1]}{hint}")
    if contents.notes:
        return Foreign(f"holds no tensors that can be read as data; {contents.notes[0][1]}")
    return Foreign("holds no tensors")
