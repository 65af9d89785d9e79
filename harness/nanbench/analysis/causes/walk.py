"""Following values that have grown or shrunk back to where the drift begins."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nanbench.evidence.flow import DECADES_IN_A_UNIT, Flow, Quantity

if TYPE_CHECKING:
    from nanbench.analysis.causes.graph import Sources

_LEARNED = ("parameter", "network")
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
    """The decades by which the quantity has grown or fallen."""
    effect: float
    """The decades that this accounts for in what uses it, which are many more for an exponent."""
    is_exponent: bool = False


@dataclass
class Trail:
    """The way from a place where drift begins to the failure."""

    path: list[Drift]
    """The drifts on the way, the beginning first."""
    loop: list[Drift]
    """All that feed the beginning and are fed by it, if it is in a loop."""
    sources: Sources[Drift]
    """Every drift that was explored, with an edge to each that accounts for it, the most first."""

    @property
    def root(self) -> Drift:
        return self.path[0]


class DriftWalk:
    """Explores a flow upstream. With `from_one`, sizes count as they are, for a run that was never normal."""

    def __init__(self, flow: Flow, from_one: bool = False, sees_masks: bool = False) -> None:
        self._masks = set() if from_one or sees_masks else flow.masks()
        self._flow, self._from_one = flow, from_one
        self._seen: dict[Quantity, Drift] = {}

    def drifted(
        self, quantities: Iterable[Quantity], least: float, is_falling: bool = False, seen: float = 0.0
    ) -> list[Drift]:
        """Returns those among a statement's inputs that have drifted by `least` decades, the most first.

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
        from nanbench.analysis.causes.graph import Sources  # networkx takes a while to import, and few runs need it

        graph, end = Sources[Drift](), Drift(starts[0].quantity, False, 0, 0)
        for start in starts:
            graph.add_edge(end, self._explore(graph, start))
        # Most of a library's code is not followed, so a way that ends at an unexplained value there shows nothing.
        known = [each for each in graph.upstream(end) if each.quantity.line.is_users or each.quantity.kind in _LEARNED]
        if known:
            graph.keep_what_leads_to(known)
        return [
            Trail(graph.path_between(drift, end)[:-1], graph.upstream(drift), graph) for drift in graph.beginnings(end)
        ]

    def _explore(self, graph: Sources[Drift], start: Drift) -> Drift:
        pending = [start] if start.quantity not in self._seen else []
        self._seen.setdefault(start.quantity, start)
        while pending:
            drift = pending.pop()
            for source in self._sources_of(drift):
                if source.quantity not in self._seen:
                    self._seen[source.quantity] = source
                    pending.append(source)
                graph.add_edge(drift, self._seen[source.quantity])
        return self._seen[start.quantity]

    def _sources_of(self, drift: Drift) -> list[Drift]:
        """Returns the drifts that account for this one, the most first."""
        flow, quantity, is_a_network = self._flow, drift.quantity, drift.quantity.kind == "network"
        least = max(_SHARE_OF_THE_DRIFT * drift.own, min(1.0, 0.7 * drift.own), _INTO_A_NETWORK if is_a_network else 0)
        for group in (flow.sources_of(quantity) or self._handed_over(quantity), flow.other_sources_of(quantity)):
            if sources := self.drifted(group, least, drift.is_falling, drift.own):
                return [each for each in sources if not (is_a_network and each.own > drift.own + _LOST_IN_A_NETWORK)]
        return []

    def _drift(self, quantity: Quantity, is_falling: bool, seen: float) -> Drift:
        rise, now, uses = quantity.rise(self._from_one, self._masks), quantity.late, quantity.uses
        if now and "exponent" in uses:
            is_small = is_falling or "divisor" in uses
            reach = max(now.peak if is_small else now.high, 0.0) * DECADES_IN_A_UNIT
            return Drift(
                quantity, False, rise, max(rise, min(reach, seen if "bounded" in uses else _MOST_DECADES)), True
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
