"""The exact releases that a command runs with, and the cache that holds them beside nanbench's own environment."""

from __future__ import annotations

import functools
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nanbench.errors import InputError

_OF_THE_ENVIRONMENT = ("torch", "nanbench")


class Pin(NamedTuple):
    """One release of one distribution."""

    name: str
    version: str

    @classmethod
    @functools.cache  # each variant repeats its scenario's pins, and every diagnosis loads every scenario
    def parse(cls, text: str) -> Pin:
        """Reads `name==version`. Raises ValueError for anything else, since a range would change from day to day."""
        from packaging.requirements import InvalidRequirement, Requirement  # it would delay a diagnosed script
        from packaging.utils import canonicalize_name

        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise ValueError(f"the package {text[:80]!r} must be written as name==version") from None
        name, specifiers = canonicalize_name(requirement.name), list(requirement.specifier)
        is_exact = [each.operator for each in specifiers] == ["=="] and "*" not in specifiers[0].version
        if not is_exact or requirement.extras or requirement.marker:
            raise ValueError(f"the package {text[:80]!r} must be written as name==version, with no range or extra")
        if name in _OF_THE_ENVIRONMENT:
            raise ValueError(f"{name} cannot be pinned: trials use the one in nanbench's own environment")
        return cls(name, specifiers[0].version)

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def folder(self) -> Path:
        """The folder to put on Python's path. It exists only once the release is wholly installed."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
        built_for = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
        return cache / "nanbench" / "packages" / built_for / f"{self.name}-{self.version}" / "site-packages"

    def install(self) -> None:
        """Install this release alone, without its dependencies. Raises InputError, with pip's words, if that fails."""
        from filelock import FileLock  # `nanbench list` does without

        home = self.folder.parent
        try:
            home.mkdir(parents=True, exist_ok=True)
            with FileLock(home / "lock"), tempfile.TemporaryDirectory(dir=home) as scratch:
                if not self.folder.is_dir():
                    self._install_into(unfinished := Path(scratch, self.folder.name))
                    unfinished.rename(self.folder)
        except OSError as error:
            raise InputError(f"cannot install {self} into {home}: {error.strerror}") from None

    def _install_into(self, folder: Path) -> None:
        options = ["--quiet", "--disable-pip-version-check", "--no-input", "--no-user", "--no-deps"]
        command = [sys.executable, "-m", "pip", "install", *options, "--target", str(folder), str(self)]
        pip = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if pip.returncode:
            raise InputError(f"cannot install {self}. pip said: {pip.stderr.strip()[-600:]}")


def pins_in(packages: Iterable[str]) -> list[Pin]:
    """Returns one pin for each distribution. A later one takes the place of an earlier one of its name."""
    return list({pin.name: pin for pin in map(Pin.parse, packages)}.values())


def not_installed(pins: Iterable[Pin]) -> list[Pin]:
    return [pin for pin in dict.fromkeys(pins) if not pin.folder.is_dir()]


def how_to_install(absent: list[Pin], arguments: Iterable[object] = ()) -> str:
    """Returns a clause on what is missing, and the command that installs it. That names the pins by default."""
    what = f"{absent[0]} and {len(absent) - 1} more pinned, which are" if absent[1:] else f"{absent[0]}, which is"
    command = shlex.join([sys.executable, "-m", "nanbench", "install", *map(str, list(arguments) or absent)])
    return f"it needs {what} not installed. Run: {command}"
