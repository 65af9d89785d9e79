"""Letting a scenario import the modules beside it by their plain names, as a script can."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_on_the_path: list[str] = []


def make_importable(folders: Sequence[Path]) -> None:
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


def imported_from(folder: Path, files: Iterable[Path]) -> list[Path]:
    """Returns the Python files in `folder` that these files import, directly or through one another."""
    seen = list(files)
    own = len(seen)
    for file in seen:  # it grows meanwhile
        for name in _imports(file) if file.suffix == ".py" else ():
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
