"""Having the probe follow a script's set-up: its own code as it starts, and wherever it opens a file."""

from __future__ import annotations

import os
import re
import sysconfig
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanbench.evidence.swallowed import Swallow
from nanbench.probe.hooks import import_events
from nanbench.probe.source.index import is_installed, may_be_the_users

if TYPE_CHECKING:
    from nanbench.probe.core import Probe

_CONFIG_SUFFIXES = (".yaml", ".yml", ".toml", ".json", ".ini", ".cfg")
_LARGEST_CONFIG, _MOST_CONFIGS, _MOST_FILES_FOLLOWED = 2**16, 64, 24
_NO_DATA = re.compile(r"^/(dev|proc|sys|etc|usr/lib|usr/share)/|/__pycache__/|/torchinductor_|\.py$")


class SetUpWatch:
    """Knows whether the main thread is in the user's code or is importing a library, which is never followed.

    It also keeps the text of each config file as the script read it, since that may be edited while the run goes on.
    """

    def __init__(self, probe: Callable[[], Probe | None], ours: list[str]) -> None:
        """`probe` gives the probe while the script is running. Files under `ours` are not the script's."""
        self._probe, self._ours = probe, (*ours, sysconfig.get_path("stdlib"))
        self._is_in_users_code: list[bool] = [False]
        """One entry for the program, and one for each import that is under way."""
        self._followed: set[str] = set()
        self._begun: set[bool] = set()
        """Whether the following has been begun briefly, at length, or both."""
        self._is_busy = False
        self.configs: dict[Path, str] = {}

    def install(self, undo: ExitStack) -> None:
        import_events.listen(undo, self._on_import, self._after_import)

    def on_exec(self, code: Any) -> None:
        file = code.co_filename if getattr(code, "co_name", "") == "<module>" else "<"
        if _is_main_thread() and may_be_the_users(file):
            with Swallow():
                self._is_in_users_code[-1] = not (probe := self._probe()) or probe.frames.is_users(file)
                self._follow_if_in_users_code()

    def on_open(self, given: object, flags: int) -> None:
        if self._is_busy or not (isinstance(given, (str, os.PathLike)) and self._is_in_users_code[-1]):
            return
        self._is_busy = True
        with Swallow():  # it would be raised in the script's own open()
            path, is_read = Path(given).absolute(), not flags & (os.O_WRONLY | os.O_RDWR)
            if not (str(path).startswith(self._ours) or is_installed(str(path)) or _NO_DATA.search(str(path))):
                if is_read:
                    self._keep_if_a_config(path)
                self._follow_from(str(path), is_read)
        self._is_busy = False

    def _keep_if_a_config(self, path: Path) -> None:
        is_wanted = path.suffix.lower() in _CONFIG_SUFFIXES and path not in self.configs
        if (
            is_wanted
            and len(self.configs) < _MOST_CONFIGS
            and path.is_file()
            and path.stat().st_size <= _LARGEST_CONFIG
        ):
            self.configs[path] = path.read_text("utf-8-sig", "replace")

    def _follow_from(self, path: str, is_read: bool) -> None:
        probe = self._probe()
        if not (probe and _is_main_thread()) or path in self._followed or len(self._followed) >= _MOST_FILES_FOLLOWED:
            return
        # A launcher such as Hydra can outlast the following, and it writes its files just before the user's code.
        if is_read or not probe.tracer.meter.sample:
            self._followed.add(path)
            probe.follow_the_set_up(is_at_length=False)

    def _on_import(self) -> None:
        if _is_main_thread():
            self._is_in_users_code.append(False)
            if self._is_in_users_code[-2] and (probe := self._probe()):
                probe.step_aside()

    def _after_import(self) -> None:
        if _is_main_thread() and len(self._is_in_users_code) > 1:
            was_users = self._is_in_users_code.pop()
            if was_users and not self._is_in_users_code[-1] and (probe := self._probe()):
                probe.step_aside()
            self._follow_if_in_users_code()

    def _follow_if_in_users_code(self) -> None:
        if self._is_in_users_code[-1] and (probe := self._probe()):
            probe.come_back()
            # A child that has not loaded torch probably steps an environment, whose set-up is short.
            is_at_length = probe.steps is not None or "." not in probe.ledger.observation.process
            if is_at_length not in self._begun:
                self._begun.add(is_at_length)
                probe.follow_the_set_up(is_at_length)


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
