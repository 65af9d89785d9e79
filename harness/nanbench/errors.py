"""Exceptions that are part of the public interface."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nanbench.probe.data.observation import Harm


class InputError(Exception):
    """Bad usage or input. The command line prints the message as one line and exits with 2."""


class Skip(Exception):
    """Raised by a scenario that cannot run here. The trial is recorded as skipped, with this reason."""


class NotTestable(Exception):
    """Raised by a claim's test when the trials cannot decide it, with the reason."""


class DivergenceWarning(RuntimeWarning):
    """Issued under `nanbench.watch()` when a value is heading for its limit, or a NaN decides a comparison."""


class NonFiniteError(FloatingPointError):
    """Raised under `nanbench.watch()`. `harm` says what was about to be poisoned, and `harm.origin` by what."""

    def __init__(self, harm: Harm) -> None:
        super().__init__(harm)
        self.harm = harm

    def __str__(self) -> str:
        origin = self.harm.origin
        if origin and origin.cause != "found":
            return f"{self.harm}. {origin}: {origin.code}"
        return f"{self.harm}. To find where the value was born, use watch(trace=True) or nanbench diagnose."


def require_linux(what: str, runs_on_macos: bool = False) -> None:
    if sys.platform != "linux" and not (runs_on_macos and sys.platform == "darwin"):
        raise InputError(f"{what} needs Linux, though report, compare, inspect and watch() work here")
