"""Following values that have grown or shrunk back to where the drift begins."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from nanbench.evidence.flow import DECADES_IN_A_UNIT, Flow, Quantity

_MOST_DECADES = 40.0
_SHARE_OF_THE_DRIFT = 0.2
_INTO_A_NETWORK = 1.5
"""Inputs drift a little in any run, so below this many decades the weights are taken to have done it."""

_LOST_IN_A_NETWORK = 4.0
"""An input that has grown this much more than the output was squashed or never read."""


@dataclass(eq=False)
class Drift:
    """A quantity that has gone wrong in one direction."""

    quantity: Quantity
    is_falling: bool
    own: float
    """The decades by which it has."""
    effect: float
    """The decades that this accounts for in what uses it, which are many more for an exponent."""
    is_exponent: bool = False
    sources: list[Drift] = field(default_factory=list)
    """Those that account for it, the most first."""

    def upstream(self) -> list[Drift]:
        """Returns all that it comes from, depth first. It is among them only if it is in a loop."""
        found: dict[Drift, None] = {}
        pending = self.sources[::-1]
        while pending:
            if (drift := pending.pop()) not in found:
                found[drift] = None
                pending += drift.sources[::-1]
        return list(found)


@dataclass
class Trail:
    """The way from a place where drift begins to the failure."""

    path: list[Drift]
    """The beginning first."""
    loop: list[Drift]
    """All that feed the beginning and are fed by it, if it is in a loop."""

    @property
    def root(self) -> Drift:
        return self.path[0]


class Walk:
    """Explores a flow upstream. With `from_one`, sizes count as they are, for a run that was never normal."""

    def __init__(self, flow: Flow, from_one: bool = False, sees_masks: bool = False) -> None:
        self._masks = set() if from_one or sees_masks else flow.masks()
        self._flow, self._from_one = flow, from_one
        self._seen: dict[Quantity, Drift] = {}

    def drifted(
        self, quantities: Iterable[Quantity], least: float, is_falling: bool = False, seen: float = 0.0
    ) -> list[Drift]:
        """Returns those of a statement's inputs that have drifted by `least` decades, the most first.

        `seen` is the drift of the statement's result. An exponent that may be bounded accounts for no more.
        """
        found = [
            drift
            for each in quantities
            if (drift := self._drift(each, is_falling, seen)).effect >= least and drift.own > 0.3
        ]
        return sorted(found, key=lambda drift: -drift.effect)

    def trails(self, starts: list[Drift]) -> list[Trail]:
        """Returns a trail for each place where drift begins, the one that accounts for most first."""
        end = Drift(starts[0].quantity, False, 0, 0, sources=[self._explore(start) for start in starts])
        _drop_dead_ends(end)
        upstream = {drift: drift.upstream() for drift in end.upstream()}
        trails: list[Trail] = []
        for drift, feeders in upstream.items():
            if all(drift in upstream[each] for each in feeders) and not any(drift in each.loop for each in trails):
                trails.append(Trail(path_between(drift, end)[:-1], feeders))
        return trails

    def _explore(self, start: Drift) -> Drift:
        pending = [start] if start.quantity not in self._seen else []
        self._seen.setdefault(start.quantity, start)
        while pending:
            drift = pending.pop()
            sources = self._flow.sources_of(drift.quantity)
            least = max(_SHARE_OF_THE_DRIFT * drift.own, min(1.0, 0.7 * drift.own))
            if drift.quantity.kind == "network":
                least = max(least, _INTO_A_NETWORK)
            groups = (sources or self._handed_over(drift.quantity), self._flow.other_sources_of(drift.quantity))
            for source in next(
                filter(None, (self.drifted(group, least, drift.is_falling, drift.own) for group in groups)), []
            ):
                if drift.quantity.kind == "network" and source.own > drift.own + _LOST_IN_A_NETWORK:
                    continue
                if source.quantity not in self._seen:
                    self._seen[source.quantity] = source
                    pending.append(source)
                drift.sources.append(self._seen[source.quantity])
        return self._seen[start.quantity]

    def _drift(self, quantity: Quantity, is_falling: bool, seen: float) -> Drift:
        rise, now, uses = quantity.rise(self._from_one, self._masks), quantity.late, quantity.uses
        if now and "exponent" in uses:
            is_small = is_falling or "divisor" in uses
            reach = max(now.peak if is_small else now.high, 0.0) * DECADES_IN_A_UNIT
            return Drift(
                quantity, False, rise, max(rise, min(reach, seen if "guarded" in uses else _MOST_DECADES)), True
            )
        is_a_pole = bool(uses & {"divisor", "logarithm"}) and "spread" not in uses
        fall = quantity.fall() if is_falling != ("divisor" in uses) or is_a_pole else 0.0
        if is_falling and "divisor" not in uses:
            rise = 0.0
        return Drift(quantity, fall > rise, max(fall, rise), min(max(fall, rise), _MOST_DECADES))

    def _handed_over(self, quantity: Quantity) -> list[Quantity]:
        """Returns what the user's code gave a library that is most like a value which has come back from one."""
        if quantity.role != "read" or quantity.kind == "parameter" or not (quantity.late and quantity.late.peak):
            return []
        peak = quantity.late.peak
        given = [
            q
            for q in self._flow.quantities
            if q.uses & {"handed_over", "sent"} and q.line.is_users and q.late and q.late.peak
        ]
        distances = {each: abs(math.log10(each.late.peak) - math.log10(peak)) for each in given if each.late}
        return sorted((each for each in given if distances[each] < 2), key=distances.__getitem__)[:1]


def _drop_dead_ends(end: Drift) -> None:
    """Forget the ways that lead only to unexplained values in a library, since most of its code is not followed."""
    every = end.upstream()
    ends = [d for d in every if d.quantity.line.is_users or d.quantity.kind in ("parameter", "network")]
    kept = {drift for drift in every if drift in ends or not set(ends).isdisjoint(drift.upstream())}
    for drift in (end, *every) if kept else ():
        drift.sources = [source for source in drift.sources if source in kept]


def path_between(source: Drift, user: Drift) -> list[Drift]:
    """Returns the shortest way from `source` down to `user`, with both. It is empty if there is none."""
    used_by: dict[Drift, Drift] = {}
    pending = deque([user])
    while pending and source not in used_by:
        drift = pending.popleft()
        new = [each for each in drift.sources if each not in used_by]
        used_by.update(dict.fromkeys(new, drift))
        pending += new
    path = [source, used_by[source]] if source in used_by else []
    while path and path[-1] is not user:
        path.append(used_by[path[-1]])
    return path
