"""Following the script's own checkpoints, and keeping the good ones that a poisoned run is about to destroy."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from nanbench.evidence.plans import RunPlan
from nanbench.evidence.runs import KEPT, SavedCheckpoint
from nanbench.probe.agent.file_changes import FileChange
from nanbench.probe.agent.reporter import Reporter
from nanbench.probe.agent.shared_folder import NEWS, SharedFolder
from nanbench.probe.steps.ledger import Ledger

MOST_BYTES_KEPT = 20 * 10**9
_SUFFIXES = frozenset(".pt .pth .ckpt .safetensors .distcp .bin .zip .tar .pkl .pickle .npz .h5 .model".split())  # noqa: SIM905
_INDEX_OF_SHARDS = ".metadata"
_ROOM_FOR_THE_SCRIPT = 3
"""A file is kept only if the disk has this many times its size free, so that the script's next saves fit too."""
_MOST_FOLLOWED = 2000
_NO_ROOM = (
    f"Some good checkpoints were not kept. {KEPT}/ holds up to {MOST_BYTES_KEPT // 10**9} GB, the newest first, "
    "and leaves room on the disk for the script's own saves."
)


class Checkpoints:
    """Keeps the process's report up to date with the checkpoints that it writes, moves and removes."""

    def __init__(self, shared: SharedFolder, plan: RunPlan, ledger: Ledger, reporter: Reporter) -> None:
        self._shared, self._plan, self._ledger, self._reporter = shared, plan, ledger, reporter
        self._folder, self._known = plan.out / KEPT, reporter.report.checkpoints
        self._dealt_with: set[tuple[Path, int]] = set()
        """Files with their time stamps. One change can give several events, as the removal of a folder does."""

    def before_change(self, change: FileChange, paths: list[Path]) -> None:
        source, target = paths[0], paths[-1]
        is_news = False
        since = self._ledger.poisoned_since or self._shared.poisoned_since()
        if since and (change != "move" or source != target):
            is_news = self._keep_if_good(target, since, is_unlinked=change in ("remove", "move"))
        if change == "remove":
            self._known.pop(str(source), None)
        elif change == "move":
            self._move(source, target)
        elif change == "save" or self._is_a_checkpoint(source):
            self._add(source, SavedCheckpoint(str(source), self._updates(), time.time()))
        # A process that takes no updates reports at no other time.
        if is_news or (str(target) in self._known and not self._ledger.observation.own_updates):
            self._reporter.write()
        if is_news:
            self._shared.raise_flag(NEWS)

    def _updates(self) -> int:
        return self._shared.updates(self._ledger.observation.process)

    def _is_a_checkpoint(self, path: Path) -> bool:
        return str(path) in self._known or path.suffix.lower() in _SUFFIXES or path.name == _INDEX_OF_SHARDS

    def _add(self, path: Path, checkpoint: SavedCheckpoint) -> None:
        self._known.pop(str(path), None)
        self._known[str(path)] = replace(checkpoint, path=str(path))
        if len(self._known) > _MOST_FOLLOWED:
            del self._known[next((key for key, each in self._known.items() if not each.is_kept), str(path))]

    def _move(self, source: Path, target: Path) -> None:
        inside = [Path(key) for key in self._known if key.startswith(f"{source}/")] if source.is_dir() else []
        for path in inside:
            self._add(target / path.relative_to(source), self._known.pop(str(path)))
        if checkpoint := self._known.pop(str(source), None):
            self._add(target, checkpoint)
        elif source.is_file() and self._is_a_checkpoint(target):
            self._add(target, self._dated(source))

    def _keep_if_good(self, path: Path, poisoned_since: float, is_unlinked: bool) -> bool:
        """Keep a checkpoint from before the harm, or a folder that has one, whole. Returns whether there was one."""
        files = [each for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file()]
        dated = {file: self._dated(file) for file in files if not (file.is_symlink() or path.is_symlink())}
        good = {file: each for file, each in dated.items() if each.clock < poisoned_since and file.stat().st_size}
        if not any(map(self._is_a_checkpoint, good)):
            return False
        for file, checkpoint in good.items():
            if (version := (file, file.stat().st_mtime_ns)) not in self._dealt_with:
                self._dealt_with.add(version)
                self._keep(file, checkpoint, is_unlinked)
        return True

    def _dated(self, file: Path) -> SavedCheckpoint:
        """Returns when a file was written. Of one that this process did not write, only its time stamp tells."""
        if known := self._known.get(str(file)):
            return known
        written = file.stat().st_mtime
        return SavedCheckpoint(str(file), 0 if written < self._plan.began else self._updates(), written)

    def _keep(self, file: Path, checkpoint: SavedCheckpoint, is_unlinked: bool) -> None:
        status, copy = file.stat(), self._place_for(file)
        partial = copy.with_name(f".{copy.name}.{os.getpid()}.partial")
        try:
            if not self._make_room(status.st_size, checkpoint):
                self._ledger.note(_NO_ROOM)
                return
            copy.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):  # another disk
                if is_unlinked and status.st_nlink == 1:  # nothing else can write to it, so it needs no copying
                    partial.hardlink_to(file)
            if not partial.exists():
                shutil.copy2(file, partial)
            partial.replace(copy)
            self._add(copy, replace(checkpoint, is_kept=True))
        except OSError as error:
            self._ledger.note(f"Some good checkpoints could not be put in {KEPT}/: {error.strerror}.")
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def _place_for(self, file: Path) -> Path:
        """Returns a free path in the folder, with the file's own place in the working folder if it has one."""
        base = self._plan.working_folder
        place = self._folder / file.relative_to(base if file.is_relative_to(base) else file.anchor)
        numbered = (place.with_stem(f"{place.stem}.{number}") for number in range(1, 2**31))
        return next(each for each in numbered if not each.exists()) if place.exists() else place

    def _make_room(self, size: int, checkpoint: SavedCheckpoint) -> bool:
        """Drop older files that this process has kept, if one of this size then fits. Returns whether it does."""
        if size > MOST_BYTES_KEPT or shutil.disk_usage(self._folder.parent).free < _ROOM_FOR_THE_SCRIPT * size:
            return False
        used = sum(each.stat().st_size for each in self._folder.rglob("*") if each.is_file())
        older = [key for key, each in self._known.items() if each.is_kept and each.update < checkpoint.update]
        if used - sum(Path(key).stat().st_size for key in older) + size > MOST_BYTES_KEPT:
            return False
        for key in sorted(older, key=lambda key: self._known[key].clock):
            if used + size > MOST_BYTES_KEPT:
                used -= Path(key).stat().st_size
                Path(key).unlink()
                del self._known[key]
                self._ledger.note(_NO_ROOM)
        return True
