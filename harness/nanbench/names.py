"""Matching the names that people type."""

import difflib
from collections.abc import Iterable

from nanbench.errors import InputError


def canonical(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def resolve(typed: str, known: Iterable[str], what: str, advice: str = "") -> str:
    """Returns the known name that `typed` spells, in any letter case and with hyphens or underscores."""
    by_canonical = {canonical(name): name for name in known}
    if canonical(typed) in by_canonical:
        return by_canonical[canonical(typed)]
    closest = difflib.get_close_matches(canonical(typed)[:200], by_canonical, n=1, cutoff=0.4)
    if closest:
        hint = f"Did you mean {by_canonical[closest[0]]!r}?"
    else:
        hint = f"Choose from: {', '.join(by_canonical.values())}."
    raise InputError(f"unknown {what} {typed[:80]!r}. {hint} {advice}".rstrip())
