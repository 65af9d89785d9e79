"""Non-finite values that reached a statement from below, and matching a new value to one of them.

Library code is not traced line by line. What goes into it is remembered, and what comes out is matched to
that by kind and shape.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from nanbench.probe.trace.labels import Label

_MOST_OFFERS = 64


class Offer(NamedTuple):
    label: Label
    shape: tuple[int, ...] | None
    """None for an object that was given the value and may have kept it."""


class Offers:
    """Keeps one offer per source, so that a statement that runs a whole training loop stays small."""

    def __init__(self) -> None:
        self._offers: dict[object, Offer] = {}

    def add(self, offer: Offer) -> None:
        stop = offer.label.birth.stop
        key = (stop.op, stop.place.user, stop.place.library, offer.label.value, offer.shape)
        if key not in self._offers and len(self._offers) >= _MOST_OFFERS:
            del self._offers[next(iter(self._offers))]
        self._offers.setdefault(key, offer)

    def all(self) -> list[Offer]:
        return list(self._offers.values())


def best_match(offers: Iterable[Offer], value: str, shape: tuple[int, ...]) -> Label | None:
    """An infinity can become NaN, but NaN never becomes an infinity."""
    possible = [offer for offer in offers if value == "nan" or offer.label.value != "nan"]

    def distance(offer: Offer) -> tuple[object, ...]:
        unlike = offer.shape is None or not _alike(offer.shape, shape)
        return offer.shape is None, unlike, *offer.label.rank

    return min(possible, key=distance).label if possible else None


def _alike(given: tuple[int, ...], seen: tuple[int, ...]) -> bool:
    """Stacking and batching change leading dimensions only."""
    if len(given) <= 1 and len(seen) <= 1:
        return True
    return given[-1:] == seen[-1:] or (not given and seen[-1:] == (1,))
