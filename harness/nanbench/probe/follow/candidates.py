"""Non-finite values that reached a statement from below, and matching a new value to one of them.

Library code is not traced line by line. What goes into it is remembered, and what comes out is matched to
those candidates by kind and shape.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from nanbench.probe.follow.labels import Label

_MOST_CANDIDATES = 64


class Candidate(NamedTuple):
    label: Label
    shape: tuple[int, ...] | None
    """None for an object that was given the value and may have kept it."""


class Candidates:
    """Labels that a value coming out of a library may have. It keeps one for each source, so that it stays small."""

    def __init__(self) -> None:
        self._candidates: dict[object, Candidate] = {}

    def add(self, candidate: Candidate) -> None:
        operation = candidate.label.birth.operation
        key = (
            operation.op,
            operation.location.user,
            operation.location.library,
            candidate.label.value,
            candidate.shape,
        )
        if key not in self._candidates and len(self._candidates) >= _MOST_CANDIDATES:
            del self._candidates[next(iter(self._candidates))]
        self._candidates.setdefault(key, candidate)

    def all(self) -> list[Candidate]:
        return list(self._candidates.values())


def best_match(candidates: Iterable[Candidate], value: str, shape: tuple[int, ...]) -> Label | None:
    """Returns the label that best fits a value of this kind and shape.

    An infinity can become NaN, but not the reverse.
    """
    possible = [candidate for candidate in candidates if value == "nan" or candidate.label.value != "nan"]

    def distance(candidate: Candidate) -> tuple[object, ...]:
        unlike = candidate.shape is None or not _alike(candidate.shape, shape)
        return candidate.shape is None, unlike, *candidate.label.rank

    return min(possible, key=distance).label if possible else None


def _alike(given: tuple[int, ...], seen: tuple[int, ...]) -> bool:
    """Whether one shape could have become the other by stacking or batching, which change leading dimensions only."""
    if len(given) <= 1 and len(seen) <= 1:
        return True
    return given[-1:] == seen[-1:] or (not given and seen[-1:] == (1,))
