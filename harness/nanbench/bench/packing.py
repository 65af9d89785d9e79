"""A plugin's code, packed for a machine that does not have it."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from nanbench.errors import InputError
from nanbench.plugin.registry import Source

LARGEST = 100 * 2**20


@dataclass(frozen=True)
class PackedPlugin:
    source: Source
    """The plugin's source, with its location relative to the packed files."""
    files: dict[str, bytes]

    @classmethod
    def of(cls, source: Source) -> PackedPlugin:
        # An entry point may lean on the rest of its package.
        depth = source.module.count(".") if source.kind == "entry point" else 0
        top = source.location.parents[depth - 1] if depth else source.location
        paths = replace(source, location=top).files() + source.neighbours()
        if sum(path.stat().st_size for path in paths) > LARGEST:
            raise InputError(f"{top} is larger than the {LARGEST // 2**20} MB that --ray ships to workers")
        files = {str(path.relative_to(top.parent)): path.read_bytes() for path in paths}
        return cls(replace(source, location=source.location.relative_to(top.parent)), files)

    def unpack(self, folder: Path) -> Source:
        """Write the files, and make them importable here and in processes started from here."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        if self.source.kind == "entry point":
            sys.path.insert(0, str(folder))
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        return replace(self.source, location=folder.resolve() / self.source.location)
