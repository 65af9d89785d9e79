"""Importing the user's modules from a run's private copy of their folder.

An editable install or an absolute PYTHONPATH leads to the original, where a patch would have no effect.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from nanbench.probe.agent.imports import first_spec


class CopyFinder:
    """Finds a module in the copy, if Python's other finders find it in the original."""

    def __init__(self, original: Path, copy: Path) -> None:
        self._original, self._copy = original, copy

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("nanbench."):  # the folder may be a clone of nanbench, which is already half imported
            return None
        spec = first_spec(sys.meta_path[sys.meta_path.index(self) + 1 :], name, path, target)
        if spec and spec.has_location and spec.origin:
            file = Path(spec.origin).resolve()
            moved = self._copy / file.relative_to(self._original) if file.is_relative_to(self._original) else file
            if moved.resolve() != file and moved.exists():  # a virtual environment is linked to, and not copied
                return spec_from_file_location(name, moved)
        return spec
