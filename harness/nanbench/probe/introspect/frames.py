"""Telling the user's code from libraries, and where in training a call stack is."""

from __future__ import annotations

import ast
import csv
import functools
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple

from nanbench.evidence.origin import Excerpt, Phase
from nanbench.evidence.text import clipped
from nanbench.probe.hooks import torch_private
from nanbench.probe.introspect.variables import receiver_of
from nanbench.probe.source.index import file_of, may_be_the_users, source_of, statement_at
from nanbench.probe.source.statements import Statement

_OWN_PACKAGE = Path(__file__).resolve().parents[2]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_PLUMBING = (
    "deepspeed/",
    "numpy/",
    "torch/_",
    "torch/amp/",
    "torch/autograd/",
    "torch/functional.py",
    "torch/jit/",
    "torch/nn/functional.py",
    "torch/nn/modules/module.py",
    "torch/optim/optimizer.py",
    "torch/overrides.py",
    "torch/utils/_",
)
# torch-geometric and torch.compile write code into the temporary folder and import it.
_GENERATED = re.compile(r"_(propagate|edge_updater)_\w{8}\.py$|/torchinductor_")
_LOOP_STARTERS = frozenset({"learn", "train", "fit", "training_step"})
ENV_METHODS = frozenset({"step", "reset", "step_wait", "_step", "_reset", "observation", "reward"})
_STACK_DEPTH = 8
_CONTEXT_LINES = 4
_LONGEST_LINE = 240


class Owner(Enum):
    USER = "user"
    LIBRARY = "library"
    TORCH = "torch"
    PLUMBING = "plumbing"


_WORTH_READING = (Owner.USER, Owner.LIBRARY)


class Site(NamedTuple):
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Location:
    """Where an operation ran."""

    user: Site | None
    library: Site | None
    callee: str | None
    """The library function that the user's line called, when it is not torch's."""
    stack: tuple[Site, ...]
    instruction: int = -1
    code: CodeType | None = field(default=None, compare=False)
    """The user's running code, in which `instruction` gives the place within the user's line."""

    def running_part_of(self, statement: Statement) -> ast.AST | None:
        """Returns the call or operator of the user's statement that was running. Python 3.10 does not record it."""
        positions: Iterable[tuple[int, ...]] = getattr(self.code, "co_positions", tuple)()
        span = next(islice(positions, self.instruction // 2, None), ()) if self.instruction >= 0 else ()
        if span and None not in span:
            for node in (each for part in statement.parts for each in ast.walk(part)):
                # A method's call is dated from its name, and not from the start of its receiver.
                if (
                    isinstance(node, (ast.Call, ast.BinOp, ast.AugAssign))
                    and (node.end_lineno, node.end_col_offset) == span[1::2]
                ):
                    starts = (node.lineno, node.col_offset) == span[::2]
                    if starts or (isinstance(node, ast.Call) and node.lineno < span[0]):
                        return node
        return None


@dataclass
class _Bottom:
    """Where call stacks seem to end, and what seems to lie below."""

    frame: FrameType | None = None
    callers: Sequence[Site] = ()
    is_in_env: bool = False


_bottom = _Bottom()


@contextmanager
def as_if_called_from(frame: FrameType, callers: Sequence[Site], is_in_env: bool) -> Iterator[None]:
    """Hide this frame and those that led to it, and show `callers` in their place, for code that is being run again."""
    global _bottom
    _bottom = _Bottom(frame, callers, is_in_env)
    try:
        yield
    finally:
        _bottom = _Bottom()


def stack_of(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and frame is not _bottom.frame:
        yield frame
        frame = frame.f_back


class Frames:
    """Tells whose code a file is, and turns a call stack into the line to show.

    Code is the user's unless it is installed, part of Python, or nanbench's own. Whatever is under `user_roots`
    always is the user's. Files under a `working_folder` are named as if they were under `shown_as`. Answers are
    cached, so a process keeps one instance.
    """

    def __init__(
        self, user_roots: Iterable[Path] = (), working_folder: Path | None = None, shown_as: Path = Path()
    ) -> None:
        self._working_folder, self._shown_as = working_folder, shown_as
        self.user_roots = [root.resolve() for root in user_roots]
        self._owners: dict[str, Owner] = {}
        self._displayed: dict[str, str] = {}
        self._loop_starts: set[Site] = set()
        self.cast_under: dict[tuple[str, int], list[object]] = {}
        """The traced values that were cast to integers in the update in progress, by the file and line running."""

    def owner(self, filename: str) -> Owner:
        owner = self._owners.get(filename)
        if owner is None:
            owner = self._owners[filename] = self._classify(filename)
        return owner

    def is_users(self, filename: str) -> bool:
        return self.owner(filename) is Owner.USER

    def users_modules(self) -> list[str]:
        """Returns the files of the user's modules that have been imported."""
        modules = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
        files = {file for each in modules if isinstance(file := vars(each).get("__file__"), str)}
        # Asking the file system whose each of thousands of modules is would take most of a second.
        roots = tuple(map(str, self.user_roots))
        likely = (each for each in files if each.startswith(roots) or may_be_the_users(each))
        return sorted(filter(self.is_users, likely))

    def owner_of_class(self, kind: type) -> Owner:
        if kind.__module__ == "__main__":
            return Owner.USER
        return self.owner(file) if (file := self.file_of_class(kind)) else Owner.PLUMBING

    @staticmethod
    def file_of_class(kind: type) -> str | None:
        file = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
        return file if isinstance(file, str) else None

    def _classify(self, filename: str) -> Owner:
        if filename.startswith("<"):
            interactive = filename.startswith(("<stdin>", "<ipython", "<python-input"))
            return Owner.USER if interactive else Owner.PLUMBING
        path = Path(filename).resolve()
        if any(path.is_relative_to(root) for root in self.user_roots):
            return Owner.USER
        if path.is_relative_to(_OWN_PACKAGE) or _GENERATED.search(filename):
            return Owner.PLUMBING
        installed = _installed_name(path)
        if installed is None:
            if path.is_relative_to(_STANDARD_LIBRARY):
                return Owner.PLUMBING
            # Compiled extensions report source paths that do not exist.
            return Owner.USER if source_of(filename).lines else Owner.PLUMBING
        if installed.startswith(_PLUMBING):
            return Owner.PLUMBING
        return Owner.TORCH if installed.startswith("torch/") else Owner.LIBRARY

    def sites(self, frame: FrameType | None) -> list[Site]:
        """Returns the lines that are running, innermost first, without plumbing."""
        return [*map(_site_of, self._shown(frame)), *_bottom.callers]

    def _shown(self, frame: FrameType | None) -> list[FrameType]:
        """Returns the running frames that are not plumbing. The tracer asks at each operator, so it makes few calls."""
        shown, owners, plumbing = [], self._owners, Owner.PLUMBING
        while frame is not None and frame is not _bottom.frame:
            file = frame.f_code.co_filename
            if (owners.get(file) or self.owner(file_of(frame))) is not plumbing:
                shown.append(frame)
            frame = frame.f_back
        return shown

    def places_to_read(self, traceback: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
        """Returns a traceback's lines of the user's code and of libraries other than torch, the innermost first."""
        shown = [(self.display(file), line) for file, line in traceback if self.owner(file) in _WORTH_READING]
        return list(dict.fromkeys(reversed(shown)))

    def locate(self, frame: FrameType | None, inner: Sequence[Site] = ()) -> Location:
        """Returns where the frame is. `inner` holds calls below Python's innermost one, such as TorchScript's."""
        shown = self._shown(frame)
        location = self.location([*inner, *map(_site_of, shown), *_bottom.callers])
        user = next((each for each in shown if self.is_users(file_of(each))), None)
        is_that_line = user is not None and location.user is not None and location.user.line == user.f_lineno
        return replace(location, instruction=user.f_lasti, code=user.f_code) if user and is_that_line else location

    def location(self, sites: Sequence[Site]) -> Location:
        library = callee = None
        for site in sites:
            owner = self.owner(site.file)
            if owner is Owner.USER:
                return Location(site, library, callee, tuple(sites[:_STACK_DEPTH]))
            if owner is not Owner.PLUMBING:
                library = library or site
                callee = site.function if owner is Owner.LIBRARY else callee
        return Location(None, library, callee, tuple(sites[:_STACK_DEPTH]))

    def note_backward(self, frame: FrameType) -> None:
        """Remember a user's line under which a library runs backward(), since it only starts a training loop."""
        location = self.locate(frame)
        if location.user and location.callee not in (None, "backward", "manual_backward"):
            self._loop_starts.add(location.user)

    def responsible(self, location: Location) -> Site:
        """Returns the line to name: the user's, unless all that it does is start a library's training loop."""
        starts_loop = location.user in self._loop_starts or location.callee in _LOOP_STARTERS
        site = location.library if starts_loop or location.user is None else location.user
        return site or location.user or Site("<unknown>", 0, "")

    def display(self, filename: str) -> str:
        """Returns the name to store for a file, without this machine's folders where they can be left out."""
        if filename not in self._displayed:
            self._displayed[filename] = self._display(filename)
        return self._displayed[filename]

    def _display(self, filename: str) -> str:
        if filename.startswith("<"):
            return filename
        if _GENERATED.search(filename):
            return "<generated>"
        path = Path(filename).resolve()
        if self._working_folder and path.is_relative_to(self._working_folder):
            return (self._shown_as / path.relative_to(self._working_folder)).as_posix()
        for root in (*self.user_roots, _OWN_PACKAGE):
            if path.is_relative_to(root):
                return path.relative_to(root.parent).as_posix()
        if path.is_relative_to(_STANDARD_LIBRARY) and not _installed_name(path):
            return path.relative_to(_STANDARD_LIBRARY).as_posix()
        return _installed_name(path) or str(path)

    def excerpt(self, site: Site | None) -> Excerpt | None:
        if site is None:
            return None
        first = max(1, site.line - _CONTEXT_LINES)
        source = source_of(site.file).lines[first - 1 : site.line + _CONTEXT_LINES]
        lines = [clipped(line.rstrip(), _LONGEST_LINE) for line in source]
        return Excerpt(self.display(site.file), site.line, site.function, first, lines)


def _site_of(frame: FrameType) -> Site:
    return Site(file_of(frame), frame.f_lineno, frame.f_code.co_name)


def phase_of(frame: FrameType | None, otherwise: Phase) -> Phase:
    """Returns the phase that the call stack shows, outside backward()."""
    phase, is_in_closure = otherwise, False
    for current in stack_of(frame):
        code, module = current.f_code, str(current.f_globals.get("__name__"))
        # An optimizer may call back for the whole forward pass, as it does under Lightning and L-BFGS.
        is_in_closure = is_in_closure or (current is not frame and _calls_closure(current))
        if (module.startswith("torch.optim.") and not is_in_closure) or module == "torch.nn.utils.clip_grad":
            return "optimizer"
        if code.co_name in ENV_METHODS and is_environment(receiver_of(current)):
            return "env"
        if code.co_name == torch_private.MODULE_CALL and module == "torch.nn.modules.module":
            phase = "forward"
    return "env" if _bottom.is_in_env else phase


def _calls_closure(frame: FrameType) -> bool:
    code = frame.f_code
    name = code.co_varnames[1] if code.co_name == "step" and code.co_argcount > 1 else "closure"
    statement = statement_at(frame) if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars) else None
    return statement is not None and name in statement.calls


def is_environment(candidate: object) -> bool:
    # TorchRL's environments are modules, whose train() only sets a mode.
    bases = (base for base in type(candidate).__mro__ if base.__module__ != "torch.nn.modules.module")
    names = {name for base in bases for name in vars(base)}
    # rsl_rl's environments reset themselves. Trainers can have step() and reset() too.
    return "step" in names and bool(names & {"reset", "get_observations"}) and not names & _LOOP_STARTERS


def _installed_name(path: Path) -> str | None:
    for index in reversed(range(len(path.parts))):
        if path.parts[index] in _PACKAGE_FOLDERS:
            return "/".join(path.parts[index + 1 :])
    for entry in list(sys.path):
        folder, installed = _installed_in(str(entry))
        if installed and path.is_relative_to(folder) and (name := path.relative_to(folder).as_posix()) in installed:
            return name
    return None


@functools.cache
def _installed_in(entry: str) -> tuple[Path, frozenset[str]]:
    """Returns a folder on Python's path, and the sources that `pip install --target` has put there."""
    folder, names = Path(entry).resolve(), set[str]()
    if folder.name in _PACKAGE_FOLDERS:
        return folder, frozenset()
    for record in folder.glob("*.dist-info/RECORD"):
        with suppress(OSError):
            names.update(row[0] for row in csv.reader(record.read_text("utf-8", "replace").splitlines()) if row)
    return folder, frozenset(name for name in names if name.endswith(".py"))
