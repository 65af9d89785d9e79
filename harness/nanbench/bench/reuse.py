"""Telling whether a command's stored trials would still go the same way, by all that they read."""

from __future__ import annotations

import hashlib
import os
import re
from itertools import count
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from nanbench.files import escaped, write_atomically
from nanbench.process.reads import FileStates, has_changed
from nanbench.report.page import write_report
from nanbench.results import store
from nanbench.results.records import Results

_FILE = ".inputs.json"
# These tell one terminal, login or test from another.
_OF_THE_SHELL = re.compile(
    r"_|OLDPWD|SHLVL|LINES|COLUMNS|STY|WINDOW(ID)?|GPG_TTY|DBUS_SESSION_BUS_ADDRESS|PYTEST_CURRENT_TEST"
    r"|(SSH|TMUX|TERM|ITERM|VSCODE|XDG_SESSION|GNOME_TERMINAL|KITTY|WT)(_\w+)?"
)


class Inputs(BaseModel):
    """What one scenario's trials have read. It names this machine's files, so it is kept apart from the results."""

    variables: list[str]
    values: str
    """One digest of all the variables, since any one of them may be a secret."""
    files: FileStates | None = {}
    """None once a trial has read something that cannot be checked."""

    @classmethod
    def of_this_environment(cls) -> Inputs:
        variables = sorted(item for item in os.environ.items() if not _OF_THE_SHELL.fullmatch(item[0]))
        digest = hashlib.sha256(ascii(variables).encode()).hexdigest()
        return cls(variables=[escaped(name) for name, _ in variables], values=digest)


_BY_SCENARIO = TypeAdapter(dict[str, Inputs])


class InputLog:
    """The inputs of the commands whose trials a folder holds."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / _FILE
        try:
            self._inputs = _BY_SCENARIO.validate_json(self._file.read_bytes())
        except (OSError, ValidationError):
            self._inputs = {}

    def why_stale(self, scenario: str) -> str:
        """Returns a clause on why the scenario's stored trials cannot be reused, or "" if they can."""
        then, now = self._inputs.get(scenario), Inputs.of_this_environment()
        if then is None or then.files is None:
            return "it is not known what they read"
        if names := sorted(set(then.variables) ^ set(now.variables)):
            return f"the environment variable {names[0]} is {'now' if names[0] in now.variables else 'no longer'} set"
        if then.values != now.values:
            return "an environment variable has another value"
        changed = (path for path, state in then.files.items() if has_changed(path, state))
        return next((f"{path} has changed" for path in changed), "")

    def forget(self, scenario: str) -> None:
        self._inputs.pop(scenario, None)

    def add(self, scenario: str, files: FileStates | None) -> None:
        """Add one trial's files. Where two trials saw a file differently, the earlier state stands, and is stale."""
        inputs = self._inputs.setdefault(scenario, Inputs.of_this_environment())
        is_known = files is not None and inputs.files is not None and all(escaped(path) == path for path in files)
        inputs.files = {**(files or {}), **(inputs.files or {})} if is_known else None
        write_atomically(self._file, _BY_SCENARIO.dump_json(self._inputs))


def set_aside(results: Results, folder: Path) -> Path:
    """Keep these results, with their report, in a new subfolder. Returns that."""
    earlier = next(path for number in count(1) if not (path := folder / f"earlier-{number}").exists())
    store.save_results(earlier, results)
    write_report(results, earlier)
    return earlier
