"""What a command's working folder holds, and how each part of it gets into a private copy."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path

from nanbench.errors import InputError
from nanbench.files import DIAGNOSIS_FILE, printed_to
from nanbench.plugin.registry import digest_of
from nanbench.results import store

MOST_FILES = 20_000
MOST_BYTES = 500 * 2**20
"""The size up to which a folder is copied whole, since a link is not in every way like its file."""
_LARGEST_SMALL_FILE, _MOST_BYTES_OF_SMALL_FILES = 16 * 2**20, 100 * 2**20
# Linking a smaller folder would hardly bring the count down.
_SMALLEST_FOLDER_IN_PLACE = MOST_FILES // 40
_NOT_COPIED = frozenset({".git", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints"})
# Editing these changes no trial, unless it reads them. A patch belongs to its variant.
_NOT_DIGESTED = ("*.md", "*.log", "*.out", "*.diff", "*.patch", "*.swp", "*~", "*tfevents*")
_CODE_AND_CONFIG = ("*.py", "*.sh", "*.yaml", "*.yml", "*.toml", "*.cfg", "*.ini", "*.gin")


@dataclass
class WorkingFolder:
    """A listing of a folder, by paths relative to it."""

    root: Path
    files: dict[Path, int] = field(default_factory=dict)
    """The files that are copied, with their sizes."""
    folders: list[Path] = field(default_factory=list)
    in_place: list[Path] = field(default_factory=list)
    """Files and folders that are too large to copy, and get stand-ins."""
    links: dict[Path, Path] = field(default_factory=dict)
    """The user's links, sockets and virtual environments, each with the target that it has in a copy."""

    @classmethod
    def read(
        cls,
        root: Path,
        leave_out: Sequence[str] = (),
        is_contained: bool = True,
        is_left_out: Callable[[Path], bool] = lambda path: False,
        copies_all_code: bool = True,
    ) -> WorkingFolder:
        """List the folder. Raises InputError as soon as it is seen to be too large.

        Nothing is read in place unless the run `is_contained`, since a write would then reach the original. If it
        `copies_all_code`, no subfolder with a Python file is read in place.
        """
        patterns = [os.path.relpath(root / pattern, root) for pattern in leave_out]
        in_place: list[Path] = []
        while True:
            listing = cls(root)
            entries = listing._add_contents(Path(), lambda p: _matches(p, patterns) or is_left_out(root / p), in_place)
            try:
                listed = list(islice(entries, MOST_FILES + 1))
            except OSError as error:
                raise InputError(f"cannot copy {error.filename}: {error.strerror}") from None
            if len(listed) <= MOST_FILES:
                break
            crowded = _most_crowded(listed, copies_all_code) if is_contained else None
            if crowded is None:
                raise _too_large(root, f"{MOST_FILES:,} files", Counter(path.parts[0] for path in listed))
            in_place.append(crowded)
        if listing.size > MOST_BYTES and is_contained:
            listing._leave_large_files_in_place()
        elif listing.size > MOST_BYTES:
            sizes = Counter[str]()
            for file, size in listing.files.items():
                sizes[file.parts[0]] += size
            raise _too_large(root, f"{MOST_BYTES // 2**20} MB", sizes)
        return listing

    @property
    def size(self) -> int:
        return sum(self.files.values())

    def digest(self) -> str:
        """Returns a digest of its files, without prose, logs, diagnoses and the file that nanbench prints to.

        What is read in place counts by its size and time.
        """
        our_output = printed_to()
        diagnoses = {file.parent for file in self.files if file.name == DIAGNOSIS_FILE} - {Path()}

        def kept(paths: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
            for path in paths:
                with contextlib.suppress(FileNotFoundError):
                    status = (self.root / path).stat()
                    if is_digested(path) and not (path.parent in diagnoses or status[1:3] in our_output):
                        yield path, status

        copied = self._digest_of(self.root / file for file, _ in kept(self.files))
        large = sorted((str(path), status.st_size, status.st_mtime_ns) for path, status in kept(self.in_place))
        return hashlib.sha256(repr((copied, large)).encode()).hexdigest() if large else copied

    @cached_property
    def code_digests(self) -> dict[Path, str]:
        """A digest of each file of code or config. A program that is running there leaves those alone."""
        return {file: self._digest_of([self.root / file]) for file in self.files if is_code_or_config(file)}

    def _digest_of(self, paths: Iterable[Path]) -> str:
        try:
            return digest_of(self.root, paths)
        except OSError as error:
            raise InputError(f"cannot copy {error.filename}: {error.strerror}") from None

    def _add_contents(
        self, folder: Path, is_left_out: Callable[[Path], bool], in_place: Collection[Path]
    ) -> Iterator[Path]:
        """Add what is under this folder, and yield each entry, so that the caller can give up."""
        for name in sorted(os.listdir(self.root / folder)):  # noqa: PTH208  (only the names are wanted)
            path, real = folder / name, self.root / folder / name
            if name in _NOT_COPIED or is_left_out(path):
                continue
            status = real.lstat()
            yield path
            if stat.S_ISREG(status.st_mode):
                self.files[path] = status.st_size
            elif stat.S_ISLNK(status.st_mode) and not _is_an_environment(real):
                target = Path(os.path.realpath(real))
                is_inside = target.is_relative_to(self.root)
                self.links[path] = Path(os.path.relpath(target, real.parent)) if is_inside else target
            elif stat.S_ISSOCK(status.st_mode) or _is_an_environment(real):
                self.links[path] = real
            elif path in in_place:
                self.in_place.append(path)
            elif stat.S_ISDIR(status.st_mode) and not store.holds_a_run(real):
                self.folders.append(path)
                yield from self._add_contents(path, is_left_out, in_place)

    def _leave_large_files_in_place(self) -> None:
        data = sorted((size, file) for file, size in self.files.items() if not is_code_or_config(file))
        for total, (size, file) in zip(accumulate(size for size, _ in data), data, strict=True):
            if size > _LARGEST_SMALL_FILE or total > _MOST_BYTES_OF_SMALL_FILES:
                del self.files[file]
                self.in_place.append(file)


def is_copied(path: Path) -> bool:
    return path.name not in _NOT_COPIED and not _is_an_environment(path)


def is_digested(path: Path) -> bool:
    return not _matches(path, _NOT_DIGESTED)


def is_code_or_config(path: Path) -> bool:
    return _matches(path, _CODE_AND_CONFIG)


def _is_an_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110  (never raises)


def _matches(path: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(path.name, pattern) or fnmatchcase(str(path), pattern) for pattern in patterns)


def _most_crowded(listed: Sequence[Path], copies_all_code: bool) -> Path | None:
    """Returns the folder with the most entries, of those that can be read in place."""
    counts = Counter(folder for path in listed for folder in path.parents[:-1])
    with_code = {folder for path in listed if copies_all_code and path.suffix == ".py" for folder in path.parents}
    large = (folder for folder, count in counts.most_common() if count >= _SMALLEST_FOLDER_IN_PLACE)
    return next((folder for folder in large if folder not in with_code), None)


def _too_large(root: Path, limit: str, shares: Counter[str]) -> InputError:
    return InputError(
        f"{root} holds more than the {limit} that can be copied for a run, and much of that is "
        f"{shares.most_common(1)[0][0]}. If the script does not read it, leave it out (verify's --leave-out, or a "
        "scenario's leave_out). If it does, move it elsewhere and link to it"
    )
