"""Exceptions that are part of the public interface."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nanbench.evidence.causes import RootCause
    from nanbench.evidence.observation import Harm


class InputError(Exception):
    """Bad usage or input. The command line prints the message as one line and exits with 2."""


class Skip(Exception):
    """Raised by a scenario that cannot run here. The trial is recorded as skipped, with this reason."""


class NotTestable(Exception):
    """Raised by a claim's test when the trials cannot decide it, with the reason."""


class WatchWarning(RuntimeWarning):
    """Issued under `nanbench.watch()`. This base class says that some of the watching cannot be done."""


class DivergenceWarning(WatchWarning):
    """Issued when a value is heading for its limit, a NaN decides a comparison, or bad gradients are rewritten."""

    def __init__(self, message: str = "", root_cause: RootCause | None = None) -> None:
        super().__init__(message)
        self.root_cause = root_cause

    def __str__(self) -> str:
        return f"{super().__str__()}{_about(self.root_cause)}"


class NonFiniteError(FloatingPointError):
    """Raised under `nanbench.watch()`. `harm` says what was about to be poisoned, and `harm.origin` by what."""

    def __init__(self, harm: Harm, root_cause: RootCause | None = None) -> None:
        super().__init__(harm)
        self.harm, self.root_cause = harm, root_cause

    def __str__(self) -> str:
        origin = self.harm.origin
        if origin and origin.cause != "found":
            return f"{self.harm}. {origin}: {origin.code}{_about(self.root_cause)}"
        hint = "To find where the value was born, use watch(trace=True) or nanbench diagnose."
        return f"{self.harm}. {hint}{_about(self.root_cause)}"


def _about(cause: RootCause | None) -> str:
    if cause is None:
        return ""
    edit = f"\nWhat to try: {cause.edit}" if cause.edit else ""
    others = "".join(f"\nOr else: {each.file}:{each.line}, `{each.code}`. {each.reason}" for each in cause.candidates)
    return f"\nRoot cause: {cause.file}:{cause.line}, `{cause.code}`. {cause.explanation}{edit}{others}"


def require_linux(what: str, runs_on_macos: bool = False) -> None:
    if sys.platform != "linux" and not (runs_on_macos and sys.platform == "darwin"):
        raise InputError(f"{what} needs Linux, though report, compare, inspect and watch() work here")
