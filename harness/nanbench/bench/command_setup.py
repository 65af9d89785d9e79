"""What the planner reads from disk for a scenario that is a command: its folder and its patches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nanbench.errors import InputError, require_linux
from nanbench.plugin.command import Command
from nanbench.process.containment.supervisor import containable_or_agreed
from nanbench.process.folder import WorkingFolder
from nanbench.process.patches import Patch, read_patch
from nanbench.process.permissions import Permissions


@dataclass(frozen=True)
class CommandSetup:
    folder: WorkingFolder
    patches: dict[str, Patch]
    """By the name of the variant."""
    permissions: Permissions
    is_verification: bool = False
    """It was typed for `nanbench verify`, which leaves the choice of a device to the command."""

    @classmethod
    def read(cls, home: Path, configs: Mapping[str, Command], asked: Permissions) -> CommandSetup:
        """Read it for a scenario whose own folder is `home`, given each variant's config."""
        require_linux("a scenario that is a command")
        first = next(iter(configs.values()))
        folder = (home / first.folder).resolve()
        if not folder.is_dir():
            raise InputError(f"its command's folder {folder} does not exist")
        patches = {name: read_patch(home / config.patch, folder) for name, config in configs.items() if config.patch}
        permissions = containable_or_agreed(asked, None)
        return cls(WorkingFolder.read(folder, first.leave_out, not permissions.uncontained), patches, permissions)
