"""The files of an output folder, and writing them without ever leaving half a file."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nanbench.errors import InputError

REPORTS = Path("reports")
"""Where an output folder is made, unless the user names one."""
RESULTS_FILE = "results.json"
DIAGNOSIS_FILE = "diagnosis.json"
EVIDENCE_FILE = "evidence.json"
HISTORY_FILE = "history.json"
REPORT_FILE = "index.html"
REPLAY_LOG = "replay.log"
TRACEBACKS_FILE = "tracebacks.txt"


def escaped(text: str) -> str:
    """Returns the text with each byte that was not UTF-8, as in a file name, written out as a backslash escape."""
    return text.encode(errors="backslashreplace").decode()


def printed_to() -> set[tuple[int, int]]:
    """Returns the inode and device, as in `os.stat(path)[1:3]`, of the files that nanbench's own output goes to."""
    found = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            found.add(os.fstat(descriptor)[1:3])
    return found


def refuse_to_overwrite(folder: Path, names: Iterable[str], ours: str) -> None:
    """Raise if the folder holds any of these, which are known not to be part of `ours`, such as "a run"."""
    for name in names:
        if (folder / name).exists():
            raise InputError(f"{folder} already holds {name}, which is not part of {ours}. Choose another --out")


def move_aside(file: Path) -> None:
    """Give a file that may be the only copy of something a numbered name, so that its own is free."""
    names = (file.with_stem(f"{file.stem}.{number}") for number in range(1, 2**31))
    file.replace(next(name for name in names if not name.exists()))


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create the folder, check that it can be written, and keep other nanbench commands out of it."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        lock.acquire()
    except Timeout:
        raise InputError(f"another nanbench command is writing to {folder}") from None
    except FileExistsError:
        raise InputError(f"cannot write to {folder}: it is a file, not a folder") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
