"""Acting on a module when the script imports it, without importing it sooner."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

OnImport = Callable[[Any], None]


def first_spec(
    finders: Sequence[object], name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """Returns the spec from the first of these finders that has the module."""
    found = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
    return next(filter(None, found), None)


class ImportWatch:
    """Calls back when a module has been imported. It sits among Python's finders, but finds nothing itself.

    Each callback runs in the context that `around` gives, which can keep its faults out of the script's import.
    """

    def __init__(self, around: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self._around = around
        self._waiting: dict[str, list[OnImport]] = {}
        self._finding: set[str] = set()
        sys.meta_path.insert(0, self)

    def when_imported(self, name: str, callback: OnImport) -> None:
        def call(module: Any) -> None:
            with self._around():
                callback(module)

        if name in sys.modules:
            call(sys.modules[name])
        else:
            self._waiting.setdefault(name, []).append(call)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._waiting or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = first_spec(sys.meta_path, name, path, target)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _NotifyingLoader(spec.loader, lambda: self._waiting.pop(name, []))  # type: ignore[assignment]
        return spec


class _NotifyingLoader:
    def __init__(self, loader: Any, callbacks: Callable[[], list[OnImport]]) -> None:
        self._loader, self._callbacks = loader, callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks():
            callback(sys.modules[module.__name__])
