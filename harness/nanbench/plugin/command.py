"""`Command`, the config of a scenario that runs a command line instead of a training function."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePath

from nanbench.plugin.pins import Pin, pins_in

SEED, DEVICE = "{seed}", "{device}"
SHELLS = ("sh", "bash", "dash", "zsh", "ksh")


@dataclass(frozen=True)
class Command:
    """A training command, which each trial runs unchanged in a private copy of its folder.

    A variant changes `packages`, `arguments`, `patch` or one of the three settings after them.
    """

    command: str
    """The command line, quoted as for a shell, though none is started. `{seed}` and `{device}` are the trial's."""
    folder: str = "."
    """The working folder, relative to the scenario's own."""
    budget: int | None = None
    """Updates after which a trial is stopped. With None, it runs to the script's own end."""
    score: str = ""
    """A regular expression whose first group is a score in the output. Without one, Gymnasium's episodes are scored."""
    leave_out: tuple[str, ...] = ()
    """Paths in the folder, or names with wildcards, that are not copied."""
    packages: tuple[str, ...] = ()
    """Releases to run with, each as `name==version`. They lie over nanbench's own environment, whose Python runs them.

    Their dependencies are not fetched, so pin each one that nanbench does not bring. A variant's pins take the place
    of those of the same name, and the others stay.
    """
    arguments: str = ""
    """Arguments that are added at the end of the command."""
    patch: str = ""
    """A file as `git diff` writes it, relative to the scenario's folder."""
    grad_clip: float | None = None
    lr_factor: float = 1.0
    skip_bad_updates: bool = False

    def __post_init__(self) -> None:
        if not (words := _split(self.command, "the command")):
            raise ValueError("the command is empty")
        is_a_shell_line = PurePath(words[0]).name in SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[-2])
        if _split(self.arguments, "the arguments") and is_a_shell_line:
            raise ValueError(
                f"extra arguments would not reach a script inside {words[0]} -c. "
                f"""Pass them on, as in: {words[0]} -c 'python train.py "$@"' {words[0]}"""
            )
        for name, value in (("leave_out", self.leave_out), ("packages", self.packages)):
            if isinstance(value, str):
                raise ValueError(f"{name} must be a tuple, as in ({value!r},)")
        if twice := [pin for pin in map(Pin.parse, self.packages) if pin not in self.pins]:
            raise ValueError(f"{twice[0].name} is pinned at two versions")
        try:
            if self.score and not re.compile(self.score).groups:
                raise re.error(r"it needs a group around the number, as in 'return: (\S+)'")
        except re.error as error:
            raise ValueError(f"the score pattern '{self.score[:80]}' cannot be used: {error}") from None

    @property
    def pins(self) -> list[Pin]:
        return pins_in(self.packages)

    @property
    def takes_a_seed(self) -> bool:
        return SEED in self.command

    def words(self, seed: int, device: str) -> list[str]:
        words = [*shlex.split(self.command), *shlex.split(self.arguments)]
        return [word.replace(SEED, str(seed)).replace(DEVICE, device) for word in words]


def _split(text: object, what: str) -> list[str]:
    if not isinstance(text, str):
        raise ValueError(f"{what} must be one string")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ValueError(f"{what} {text[:80]!r} cannot be split into words: {str(error).lower()}") from None
