"""Names for a script's processes that are the same in every run: main, main.1, main.1.2 and so on."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import get_ident
from typing import Any

from nanbench.probe.agent.imports import ImportWatch
from nanbench.probe.hooks.patching import intercept

VARIABLE = "NANBENCH_PROCESS"
_LONGEST_NAME = 120
_forking_for_nanbench: set[int] = set()


@contextmanager
def forks_unnamed() -> Iterator[None]:
    """Let this thread fork copies that are no processes of the script's, and so get no name and are not watched."""
    _forking_for_nanbench.add(get_ident())
    try:
        yield
    finally:
        _forking_for_nanbench.discard(get_ident())


class ProcessNames:
    def __init__(self, claim: Callable[[str], str]) -> None:
        self.name = claim(os.environ.get(VARIABLE, "main")[-_LONGEST_NAME:])
        self._children: Counter[str] = Counter()
        self._forking = ""

    def install(self, imports: ImportWatch, undo: ExitStack, after_fork: Callable[[], None]) -> None:
        def in_child() -> None:
            if get_ident() not in _forking_for_nanbench:
                self.name, self._children = self._forking, Counter()
                after_fork()

        def watch(kind: str, owner: Any, method: str) -> None:
            intercept(undo, owner, method, partial(self._start_named, kind))

        os.register_at_fork(before=self._before_fork, after_in_child=in_child)
        imports.when_imported("multiprocessing.process", lambda module: watch("w", module.BaseProcess, "start"))
        imports.when_imported("subprocess", lambda module: watch("s", module.Popen, "__init__"))

    def _next(self, kind: str) -> str:
        self._children[kind] += 1
        return f"{self.name}.{kind}{self._children[kind]}"

    def _before_fork(self) -> None:
        if get_ident() not in _forking_for_nanbench:
            self._forking = self._next("")

    def _start_named(self, kind: str, start: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        os.environ[VARIABLE] = self._next(kind)
        return start(*args, **kwargs)
