"""Stand-ins, which are links that let a run read a file or folder in place, and become copies before it writes."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from itertools import islice
from pathlib import Path

LARGEST_COPY = 2 * 2**30
# A stand-in's target is spelled this way, so it can be told from the user's own links even after it is moved.
_MARK = "/./"
_MOST_ENTRIES, _MOST_LINKS = 100_000, 40


def make_stand_in(place: Path, original: Path) -> None:
    place.symlink_to(f"{_MARK}{original.relative_to('/')}")


def link_entries(original: Path, place: Path, is_stand_in: Callable[[Path], bool] = lambda entry: True) -> None:
    """Give the folder `place` a stand-in or a plain link for each entry of `original` that it does not have."""
    with contextlib.suppress(OSError), os.scandir(original) as entries:  # it may be absent, or not ours to list
        for entry in map(Path, islice(entries, _MOST_ENTRIES)):
            with contextlib.suppress(FileExistsError):
                if is_stand_in(entry):
                    make_stand_in(place / entry.name, entry)
                else:
                    (place / entry.name).symlink_to(entry)


def copy_for_writing(path: Path, follows_link: bool, keeps_content: bool) -> None:
    """Replace each stand-in on the way to this path with a copy. A folder's copy holds stand-ins in its turn.

    A file that is too large to copy, or is no plain file, keeps its stand-in.
    """
    while place := _first_stand_in(path, follows_link):
        original = place.readlink()
        draft = place.with_name(".nanbench-draft")
        if original.is_dir():
            draft.mkdir()
            link_entries(original, draft)
            place.unlink()
        elif not original.is_file() or (keeps_content and original.stat().st_size > LARGEST_COPY):
            return
        elif keeps_content:
            shutil.copy2(original, draft)
        else:
            draft.touch()
        draft.rename(place)


def _first_stand_in(path: Path, follows_link: bool) -> Path | None:
    """Walk an absolute path as the kernel would, as far as its first stand-in."""
    folder, ahead, links = Path("/"), list(path.parts[1:]), 0
    while ahead and links < _MOST_LINKS:
        name = ahead.pop(0)
        place = folder.parent if name == ".." else folder / name
        if not (place.is_symlink() and (ahead or follows_link)):
            folder = place
        elif (target := os.readlink(place)).startswith(_MARK):  # noqa: PTH115  (Path would drop the mark)
            return place
        else:
            ahead, links = [*Path(target).parts, *ahead], links + 1
    return None
