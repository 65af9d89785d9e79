"""Giving the files that a harmed process has saved their names beside the diagnosis."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nanbench.probe.data.origin import Origin
from nanbench.probe.script.shared_folder import INPUTS, LAST_GOOD, partial_file
from nanbench.process.script_run import ScriptRun


def keep_saved_files(folder: Path, runs: Sequence[ScriptRun], origin: Origin | None) -> list[str]:
    """Keep the last good state and this origin's inputs, and remove the rest. Returns the names of those kept."""
    searches = [search for run in runs for search in run.searches]
    savers = {
        LAST_GOOD: [search for search in searches if search.has_last_good],
        INPUTS: [search for search in searches if origin and search.inputs_of == origin.clock],
    }
    for name, found in savers.items():
        if found and (partial := partial_file(folder, name, found[0].process)).exists():
            if (folder / name).exists():
                _move_aside(folder / name)
            partial.replace(folder / name)
        for other in folder.glob(partial_file(folder, name, "*").name):
            other.unlink()
    return [name for name, found in savers.items() if found and (folder / name).exists()]


def _move_aside(file: Path) -> None:
    """An earlier diagnosis's weights may be the only copy, and the very ones that this run resumed from."""
    names = (file.with_stem(f"{file.stem}.{number}") for number in range(1, 2**31))
    file.replace(next(name for name in names if not name.exists()))
