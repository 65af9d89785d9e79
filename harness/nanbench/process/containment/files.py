"""Answering a contained run's system calls that would change a file.

Landlock refuses most of what is refused here, but says nothing of what it was. Nor does it cover a file's mode and
times, or tell the run's own entries in /dev/shm from those of others.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
import shlex
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from nanbench.process.containment.calls import Call
from nanbench.process.permissions import Permissions, Refusals
from nanbench.process.stand_ins import LARGEST_COPY, copy_for_writing

_DEVICES = ("null", "zero", "full", "random", "urandom")
_GPUS = ("nvidia*", "nvmap", "nvgpu", "nvhost-*", "host1x-fence", "dri", "kfd", "dxg")
_SHARED_MEMORY = Path("/dev/shm").resolve()
# Libraries try these and do as well without. NVIDIA's driver links its devices into /dev/char.
_NOT_WORTH_NAMING = re.compile(r"/__pycache__(/|$)|^/dev/(tty$|char/)|^/(proc|sys)/")
_OWN_PROCESS = re.compile(r"^/proc/(self|thread-self)(?=/)")
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
_OF_THE_CALLER = ("/proc/", "/dev/fd/", *_STREAMS)
_FROM_THE_WORKING_FOLDER, _NO_FOLLOWING = -100, 0x100


class _FileArgument(NamedTuple):
    """A file that a call changes, by the places of its arguments."""

    effect: Literal["open", "make", "replace", "remove", "alter", "alter_link"]
    path: int | None
    folder: int | None = None
    """The descriptor that the path starts from. With no path, it is the file itself."""
    flags: int | None = None


_RENAMES_AT = (_FileArgument("remove", 1, 0), _FileArgument("replace", 3, 2))
OPERANDS: dict[str, tuple[_FileArgument, ...]] = {
    "open": (_FileArgument("open", 0, flags=1),),
    "openat": (_FileArgument("open", 1, 0, flags=2),),
    "creat": (_FileArgument("open", 0),),
    **dict.fromkeys(("mkdir", "mknod"), (_FileArgument("make", 0),)),
    **dict.fromkeys(("mkdirat", "mknodat"), (_FileArgument("make", 1, 0),)),
    **dict.fromkeys(("link", "symlink"), (_FileArgument("make", 1),)),
    "linkat": (_FileArgument("make", 3, 2),),
    "symlinkat": (_FileArgument("make", 2, 1),),
    **dict.fromkeys(("unlink", "rmdir"), (_FileArgument("remove", 0),)),
    "unlinkat": (_FileArgument("remove", 1, 0),),
    "rename": (_FileArgument("remove", 0), _FileArgument("replace", 1)),
    **dict.fromkeys(("renameat", "renameat2"), _RENAMES_AT),
    **dict.fromkeys(
        ("truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), (_FileArgument("alter", 0),)
    ),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), (_FileArgument("alter_link", 0),)),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), (_FileArgument("alter", None, 0),)),
    **dict.fromkeys(("fchmodat", "futimesat"), (_FileArgument("alter", 1, 0),)),
    **dict.fromkeys(("fchmodat2", "utimensat"), (_FileArgument("alter", 1, 0, flags=3),)),
    "fchownat": (_FileArgument("alter", 1, 0, flags=4),),
}


class FileRules:
    """Lets a run write under `own` and where the user allows, to a GPU, and to new entries of /dev/shm.

    `original` is the working folder that the run has a copy of. If the rules `pretend`, a refused call seems to have
    worked: what is written goes nowhere, or to a shadow in the first of `own` if the caller may read it back.
    """

    def __init__(
        self, own: Sequence[Path], original: Path, permissions: Permissions, refusals: Refusals, pretend: bool
    ) -> None:
        self._original, self._permissions, self._refusals, self._pretend = original, permissions, refusals, pretend
        self._devices = [device for pattern in (*_DEVICES, *_GPUS) for device in Path("/dev").glob(pattern)]
        if permissions.network:
            self._devices.append(Path("/dev/infiniband"))
        self._own = [*own, *permissions.writable]
        self._in_shared_memory: set[Path] = set()
        self._pretended: set[Path] = set()
        self.renames_for_the_caller = False
        """Whether nanbench carries out renames itself, since Landlock's first version refuses moves between folders."""

    @property
    def for_landlock(self) -> list[Path]:
        """The paths that Landlock is to let the run write under.

        Landlock can name only what exists, and making or removing anything takes the right to its folder.
        """
        allowed = self._permissions.writable
        around = [_folder_of(path) for path in allowed if path.parents[1:] and path.parts[1] != "dev"]
        made = [_folder_of(path) for path in allowed if not path.exists()]
        return [*self._own, *around, *made, *self._devices, _SHARED_MEMORY, Path("/proc")]

    def is_own(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._own)) or _entry_in_shared_memory(path) in self._in_shared_memory

    def may_read(self, path: str) -> bool:
        """Whether the run may read this file. What it took from another program's named pipe would be gone."""
        if path.startswith(_OF_THE_CALLER) or not _is_a_named_pipe(path) or self.is_own(real := Path(path).resolve()):
            return True
        self._refusals.add(f"a read from the named pipe {real}", shlex.join(["--allow-write", str(real)]), real.name)
        return False

    def answer(self, call: Call) -> None:
        operands = OPERANDS[call.name]
        paths = [self._prepare(call, operand) for operand in operands]
        if self._succeeds_without_the_kernel(call, operands[0], paths):
            return call.succeed()
        for operand, path in zip(operands, paths, strict=True):
            if self._is_allowed(call, operand, path):
                continue
            if not (self._pretend and _is_going_to_make(call, operand, path)) and _fails_anyway(call, operand, path):
                break
            if self._pretend:
                self._pretended.add(paths[-1])
            return self._refuse(call, operand, path)
        else:
            if call.name.startswith("unlink") and not paths[0].is_dir():  # torch makes one for every batch
                self._in_shared_memory.discard(paths[0])
            is_plain = call.name != "renameat2" or not call.integer(4)
            if self.renames_for_the_caller and len(paths) == 2 and is_plain:
                paths[0].rename(paths[1])
                return call.succeed()
        return call.proceed()

    def clean_up(self) -> None:
        """Remove what the run has left in /dev/shm, which would take up memory until the machine is restarted."""
        for entry in self._in_shared_memory:
            shutil.rmtree(entry, ignore_errors=True)
            with contextlib.suppress(OSError):
                entry.unlink()

    def _prepare(self, call: Call, operand: _FileArgument) -> Path:
        """Returns the file that the call would change, once any stand-in on the way has become a copy."""
        typed = "" if operand.path is None else call.text(operand.path)
        if not typed and operand.effect != "alter":  # NVIDIA's driver unlinks "", and takes any other error as fatal
            raise FileNotFoundError(errno.ENOENT, "the path is empty")
        path = path_of(call, typed, operand.folder)
        follows_link = (
            operand.effect == "open"
            or (operand.effect == "alter" and not _flags(call, operand) & _NO_FOLLOWING)
            or not Path(typed).parts  # for ".", the only link is the one in /proc
        )
        real = _resolved(path, follows_link)
        if (self.is_own(real) and not real.is_relative_to(self._original)) or _fails_anyway(call, operand, real):
            return real
        keeps_content = operand.effect != "open" or not _flags(call, operand) & os.O_TRUNC
        copy_for_writing(path, follows_link, keeps_content)
        return _resolved(path, follows_link)

    def _succeeds_without_the_kernel(self, call: Call, operand: _FileArgument, paths: list[Path]) -> bool:
        """Whether the call is to succeed at once, where the kernel would find the file missing or in the way."""
        if call.name.startswith("mkdir"):
            target = Path(os.path.realpath(paths[0]))
            if paths[0].is_symlink() and not target.exists() and self._permissions.allows_writing(target):
                target.mkdir()  # the run has removed the folder behind the link
                return True
            return self._pretend and target.is_dir() and not self.is_own(target)  # the first run may have made it
        if operand.effect in ("open", "make") or paths[0] not in self._pretended:
            return False
        self._pretended.add(paths[-1])
        if operand.effect == "remove":
            self._shadow_of(paths[0]).unlink(missing_ok=True)
        return True

    def _is_allowed(self, call: Call, operand: _FileArgument, path: Path) -> bool:
        if self.is_own(path) or path.name.endswith(" (deleted)"):
            return True
        if operand.effect == "open" and (path == _SHARED_MEMORY or any(map(path.is_relative_to, self._devices))):
            return True
        if operand.effect == "open" and path.parts[:2] == ("/", "proc"):  # a pipe, or the name of a thread
            return Path(f"/proc/{call.thread}/task", *path.parts[2:3]).is_dir()
        if path == _entry_in_shared_memory(path) and _is_going_to_make(call, operand, path):
            self._in_shared_memory.add(path)
            return True
        return False

    def _refuse(self, call: Call, operand: _FileArgument, path: Path) -> None:
        if _NOT_WORTH_NAMING.search(str(path)):
            return call.fail()
        is_too_large = path.is_relative_to(self._original) and path.is_file() and path.stat().st_size > LARGEST_COPY
        remark = f", which is over the {LARGEST_COPY // 2**30} GB that can be copied" if is_too_large else ""
        self._refusals.add_write(path, _to_allow(call, operand, path), remark)
        if not self._pretend:
            return call.fail()
        if operand.effect != "open":
            return call.succeed()
        flags, substitute = _flags(call, operand), Path(os.devnull)
        if not flags & os.O_WRONLY:
            if _is_folder_or_device(path) or (path.exists() and path.stat().st_size > LARGEST_COPY):
                return call.fail()
            if not (substitute := self._shadow_of(path)).exists() and path.exists():
                shutil.copyfile(path, substitute)
        descriptor = os.open(substitute, flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC) | os.O_CREAT, 0o600)
        try:
            return call.succeed(call.give(descriptor))
        finally:
            os.close(descriptor)

    def _shadow_of(self, path: Path) -> Path:
        return self._own[0] / f".shadow-{hashlib.sha256(bytes(path)).hexdigest()}"


def path_of(call: Call, typed: str, folder: int | None = None) -> Path:
    """Returns a path of the caller's as one that leads to the same place from nanbench."""
    typed = re.sub(r"^/dev/fd/", "/proc/self/fd/", _STREAMS.get(typed, typed))
    start = Path(f"/proc/{call.thread}/cwd")
    if folder is not None and call.integer(folder) != _FROM_THE_WORKING_FOLDER:
        start = call.descriptor(folder)
    return start / _OWN_PROCESS.sub(f"/proc/{call.thread}", typed)


def _resolved(path: Path, follows_link: bool) -> Path:
    if follows_link or path.name in ("", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _flags(call: Call, operand: _FileArgument) -> int:
    if call.name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    return 0 if operand.flags is None else call.integer(operand.flags)


def _is_going_to_make(call: Call, operand: _FileArgument, path: Path) -> bool:
    may_make = _flags(call, operand) & os.O_CREAT if operand.effect == "open" else operand.effect in ("make", "replace")
    return bool(may_make) and not os.path.lexists(path)


def _fails_anyway(call: Call, operand: _FileArgument, path: Path) -> bool:
    """Whether the file is missing or in the way. Callers expect to hear that, as `mkdir -p` does, and no refusal."""
    if os.path.lexists(path):
        return operand.effect == "make"
    return not (_is_going_to_make(call, operand, path) and os.path.lexists(path.parent))


def _to_allow(call: Call, operand: _FileArgument, path: Path) -> list[Path]:
    """Returns the least that is likely to let the next run through."""
    if path.name == "ptmx":
        return [path, Path("/dev/pts")]
    # A number in a new folder's name is probably the time, and a database keeps a journal beside its file.
    is_a_lasting_folder = call.name.startswith("mkdir") and not re.search(r"\d", path.name)
    is_updated = operand.effect == "open" and not _flags(call, operand) & os.O_TRUNC and os.path.lexists(path)
    is_updated = is_updated and not re.search(r"db|sqlite", path.suffix)
    return [path if is_a_lasting_folder or is_updated or _is_folder_or_device(path) else _folder_of(path)]


def _entry_in_shared_memory(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if each.parent == _SHARED_MEMORY), None)


def _is_a_named_pipe(path: str) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISFIFO(os.stat(path).st_mode)  # noqa: PTH116  (a run opens thousands of files)
    return False


def _is_folder_or_device(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113  (these never raise)


def _folder_of(path: Path) -> Path:
    return next(folder for folder in path.parents if os.path.isdir(folder))  # noqa: PTH112
