"""Listing the files under a folder."""

from collections.abc import Callable
from pathlib import Path

from nanbench.checkpoints.read.workspace import DEEPEST_FOLDER, MOST_FOLDER_ENTRIES, Refused


def files_under(folder: Path, is_whole: Callable[[Path], bool] = lambda _: False) -> list[Path]:
    """Returns everything that is neither hidden nor a folder, and the folders that `is_whole` says not to enter."""
    found = []
    entries = 0
    entered = {folder.resolve()}
    pending = [folder]
    links: list[Path] = []
    while pending or links:
        # Links come last, so that `latest -> step_900` does not take the place of its target.
        path = (pending or links).pop()
        if path != folder and path.is_dir():
            if path.resolve() in entered or folder.resolve().is_relative_to(path.resolve()):
                continue
            entered.add(path.resolve())
        if not path.is_dir() or is_whole(path):
            found.append(path)
            continue
        if len(path.parts) - len(folder.parts) > DEEPEST_FOLDER:
            raise Refused(f"folders are nested more than {DEEPEST_FOLDER} deep")
        try:
            children = [child for child in path.iterdir() if not child.name.startswith(".")]
        except PermissionError:
            raise Refused(f"cannot list {path}: permission denied") from None
        entries += len(children)
        if entries > MOST_FOLDER_ENTRIES:
            raise Refused(f"holds more than {MOST_FOLDER_ENTRIES:,} files")
        for child in children:
            (links if child.is_symlink() else pending).append(child)
    return sorted(found)
