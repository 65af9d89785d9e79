"""Finding and importing scenarios: the built-in folder, `--scenario-path` folders and entry points.

A scenario can import the modules beside it by their plain names, as a script can.
"""

from __future__ import annotations

import ast
import contextlib
import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nanbench.errors import InputError
from nanbench.evidence.text import clipped
from nanbench.names import canonical, resolve
from nanbench.plugin import extras, pins
from nanbench.plugin.scenario import Scenario
from nanbench.plugin.tracebacks import place_of, save_traceback

ENTRY_POINT_GROUP = "nanbench.scenarios"
NAMESPACE = "nanbench_scenarios"
FOLDERS_VARIABLE = "NANBENCH_SCENARIO_FOLDERS"
_on_the_path: list[str] = []


@dataclass(frozen=True)
class Source:
    """All that another process needs in order to import a scenario."""

    name: str
    kind: Literal["built-in", "path", "entry point", "command"]
    module: str
    location: Path
    """The scenario's folder, or its file."""
    attribute: str = "SCENARIO"

    @property
    def is_core(self) -> bool:
        return self.kind == "built-in" and self.name in importlib.import_module(NAMESPACE).CORE

    @property
    def was_developed_against(self) -> bool:
        return self.kind == "built-in" and self.name not in importlib.import_module(NAMESPACE).UNSEEN

    def files(self) -> list[Path]:
        if self.location.is_file():
            return [self.location]
        found = (path for path in self.location.rglob("*") if path.is_file())
        return sorted(path for path in found if not _is_clutter(path.relative_to(self.location)))

    def neighbours(self) -> list[Path]:
        """Returns the files that the scenario imports from the folder that holds it."""
        return _imported_from(self.location.parent, self.files()) if self.kind == "path" else []

    def digest(self) -> str:
        """Returns a digest of every file that can change a trial, which prose cannot."""
        return digest_of(self.location, [path for path in self.files() + self.neighbours() if path.suffix != ".md"])

    def load(self) -> Scenario:
        if self.module.startswith(f"{NAMESPACE}."):
            _expose(self)
        beside = {"path": [self.location, self.location.parent], "entry point": [self.location]}.get(self.kind, [])
        _make_importable([folder for folder in beside if folder.is_dir()])
        scenario = getattr(importlib.import_module(self.module), self.attribute, None)
        if not isinstance(scenario, Scenario):
            raise TypeError(f"it does not define {self.attribute} = nanbench.Scenario(...)")
        return scenario

    def function(self, reference: Callable[..., Any] | str) -> Callable[..., Any]:
        if not isinstance(reference, str):
            return reference
        module, _, name = reference.partition(":")
        package = sys.modules[self.module].__package__
        function: Callable[..., Any] = getattr(importlib.import_module(f".{module}", package), name)
        return function


@dataclass(frozen=True)
class Plugin:
    source: Source
    scenario: Scenario

    @property
    def name(self) -> str:
        return self.source.name


@dataclass(frozen=True)
class Broken:
    name: str
    kind: str
    reason: str
    scenario: Scenario | None = None
    """The scenario, if it was imported and lacks only a distribution that it requires or pins."""
    traceback: str = ""

    def explain(self) -> str:
        """Returns the reason. If there is a traceback, it is saved, and this says where."""
        saved = f". The full traceback is in {save_traceback(self.traceback)}" if self.traceback else ""
        return f"{self.reason.rstrip('.') if saved else self.reason}{saved}"


class Registry:
    """Finds scenarios by name. It imports one only when asked for it, so that a broken one troubles nobody else."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._sources: dict[str, Source] = {}
        self._unusable: list[Broken] = []
        built_in = Path(str(importlib.import_module(NAMESPACE).__file__)).parent
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"--scenario-path {folder} is not a folder")
            if (folder / "__init__.py").is_file() and not _scenario_folders(folder):
                raise InputError(f"--scenario-path {folder} is a scenario. Give the folder that holds it")
        self._add(sorted(_in_folder(built_in, "built-in"), key=lambda source: not source.is_core))
        for folder in folders:
            self._add(_in_folder(folder, "path"))
        self._add(self._entry_points())

    @property
    def names(self) -> list[str]:
        return [*(broken.name for broken in self._unusable), *self._sources]

    def find(self, typed: str) -> Plugin | Broken:
        name = resolve(typed, self.names, "scenario", "For one of your own, pass --scenario-path DIR.")
        source = self._sources.get(name)
        return _load(source) if source else next(broken for broken in self._unusable if broken.name == name)

    def get(self, typed: str) -> Plugin:
        found = self.find(typed)
        if isinstance(found, Broken):
            raise InputError(f"scenario {found.name!r} cannot be loaded: {found.explain()}")
        return found

    def everything(self) -> tuple[list[Plugin], list[Broken]]:
        found = [_load(source) for source in self._sources.values()]
        broken = [item for item in found if isinstance(item, Broken)]
        return [item for item in found if isinstance(item, Plugin)], broken + self._unusable

    def _add(self, sources: Iterable[Source]) -> None:
        for source in sources:
            first = next((s for s in self._sources.values() if canonical(s.name) == canonical(source.name)), None)
            if canonical(source.name) == "all":
                self._unusable.append(Broken(source.name, source.kind, "the name 'all' is reserved"))
            elif not source.name.isprintable():
                self._unusable.append(Broken(source.name, source.kind, "its name is not printable UTF-8 text"))
            elif first is None:
                self._sources[source.name] = source
            elif first.location != source.location:
                reason = f"{source.location} repeats the name of the {first.kind} scenario, which is used"
                self._unusable.append(Broken(source.name, source.kind, reason))

    def _entry_points(self) -> Iterator[Source]:
        for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
            try:
                spec = importlib.util.find_spec(entry.module)
                if spec is None or spec.origin is None:
                    raise ModuleNotFoundError(f"No module named {entry.module!r}")
            except (Exception, SystemExit) as error:
                self._unusable.append(Broken(entry.name, "entry point", _reason(error)))
                continue
            file = Path(spec.origin).resolve()
            location = file.parent if file.name == "__init__.py" else file
            yield Source(entry.name, "entry point", entry.module, location, entry.attr or "SCENARIO")


def digest_of(root: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        digest.update(os.fsencode(os.path.relpath(path, root)) + b"\0")
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def _scenario_folders(parent: Path) -> list[Path]:
    packages = (init.parent for init in sorted(parent.glob("*/__init__.py")))
    return [folder for folder in packages if not folder.name.startswith(("_", "."))]


def _in_folder(parent: Path, kind: Literal["built-in", "path"]) -> Iterator[Source]:
    for folder in _scenario_folders(parent.resolve()):
        yield Source(folder.name, kind, f"{NAMESPACE}.{folder.name}", folder)


def _load(source: Source) -> Plugin | Broken:
    try:
        scenario = source.load()
    except (Exception, SystemExit) as error:
        if place := place_of(error, source.location):
            return Broken(source.name, source.kind, f"{_reason(error)}, at {place}", traceback=traceback.format_exc())
        return Broken(source.name, source.kind, _reason(error))
    if absent := extras.missing(scenario.requires):
        needs = f"it needs {' and '.join(absent)}, which {'are' if absent[1:] else 'is'} not installed"
        return Broken(source.name, source.kind, f"{needs}. Run: {extras.install_command(absent)}", scenario)
    if uncached := pins.not_installed(scenario.pins):
        where = ["--scenario-path", source.location.parent] if source.kind == "path" else []
        return Broken(source.name, source.kind, pins.how_to_install(uncached, [source.name, *where]), scenario)
    return Plugin(source, scenario)


def _expose(source: Source) -> None:
    """Make the folder importable as `nanbench_scenarios.<name>`, here and in any process started from here."""
    loaded = sys.modules.get(source.module)
    if loaded and Path(str(loaded.__file__)).resolve().parent != source.location:
        for name in [name for name in sys.modules if f"{name}.".startswith(f"{source.module}.")]:
            del sys.modules[name]
    if source.kind == "path":
        parent = str(source.location.parent)
        search = importlib.import_module(NAMESPACE).__path__
        search[1:] = [parent, *(folder for folder in search[1:] if folder != parent)]
        os.environ[FOLDERS_VARIABLE] = os.pathsep.join(search[1:])
        importlib.invalidate_caches()


def _reason(error: BaseException) -> str:
    return clipped(" ".join(f"{type(error).__name__}: {error}".split()), 400)


def _is_clutter(relative: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" or part.endswith("~") for part in relative.parts)


def _make_importable(folders: Sequence[Path]) -> None:
    """Put these folders on Python's path in place of the last scenario's, since both may have a `model.py`.

    They go last, so that a scenario's `random.py` or `gymnasium.py` hides nothing that is installed.
    """
    if list(map(str, folders)) == _on_the_path:
        return
    for folder in filter(sys.path.__contains__, _on_the_path):
        sys.path.remove(folder)
        for name, module in list(sys.modules.items()):
            top = f"{folder}/{name.partition('.')[0]}"
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith((f"{top}.", f"{top}/")):
                del sys.modules[name]
    _on_the_path[:] = [str(folder) for folder in folders if str(folder) not in sys.path]
    sys.path += _on_the_path


def _imported_from(folder: Path, files: Iterable[Path]) -> list[Path]:
    """Returns the Python files in `folder` that these files import, directly or through one another."""
    seen = list(files)
    own = len(seen)
    for file in seen:  # it grows meanwhile
        if file.suffix != ".py":
            continue
        for name in _imports(file):
            found = [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]
            seen += [each for each in found if each not in seen]
    return sorted(seen[own:])


def _imports(file: Path) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # not Python that can run, so no trial depends on it
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
