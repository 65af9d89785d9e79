"""Working out, from a failed baseline's root cause and origin, what its variants are to follow."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nanbench.analysis.origin import ChosenOrigin
from nanbench.evidence.causes import Link, RootCause
from nanbench.evidence.drift import is_geometric_at_all, progress
from nanbench.evidence.flow import GRADIENT_NORM, Flow, Quantity
from nanbench.evidence.operations import ARITHMETIC_USES
from nanbench.evidence.origin import Origin
from nanbench.evidence.precedent import KnownStatement, Precedent, Runaway

_UPDATES_IN_A_COURSE = 8
_UNDER_WAY = 0.1, 0.9
"""The shares of its way between which a sample shows that a value drifted, and did not jump."""


def precedent_of(chosen: ChosenOrigin, cause: RootCause | None) -> Precedent:
    flows, origin, harmed = chosen.flows, chosen.origin, chosen.harmed
    assert harmed.harm
    born_at = (origin and origin.update) or harmed.harm.moment.update
    precedent = Precedent(_runaway_of(cause, flows) if cause else None, born_at=born_at)
    norms = ((row.update, row.gradient_norm) for row in harmed.recent if row.update < born_at)
    finite = [(update, norm) for update, norm in norms if norm and math.isfinite(norm)]
    precedent.course = finite[-_UPDATES_IN_A_COURSE:]
    if origin and origin.phase in ("env", "data", "forward"):
        _add_the_operation(precedent, origin, flows)
    return precedent


def _add_the_operation(precedent: Precedent, origin: Origin, flows: Sequence[Flow]) -> None:
    precedent.op, precedent.has_entered = origin.op, not origin.is_birth
    precedent.value = "nan" if origin.value == "nan" else "inf"
    makers = {each.line for flow in flows for each in flow.quantities if each.held and flow.is_made_anew(each)}
    precedent.other_makers = sorted({line.code for line in makers if not line.holds(origin.file, origin.line)})
    measured = next(filter(None, (flow.at(origin.file, origin.line) for flow in flows)), [])
    if measured:
        precedent.operation = KnownStatement.of(measured[0].line)
    elif excerpt := next((each for each in (origin.user, origin.library) if each and each.file == origin.file), None):
        precedent.operation = KnownStatement(origin.file, origin.line, excerpt.function, origin.bare_code)
    for each in measured:
        if each.role == "read" and each.late and each.early and each.late != each.early and not each.held:
            precedent.inputs[each.name] = each.late.low, each.late.high


def _runaway_of(cause: RootCause, flows: Sequence[Flow]) -> Runaway | None:
    """Returns the last value in the chain that was seen to drift, or else the last that moved at all.

    A fix may bound a value anywhere on its way, and those before that point may then drift on harmlessly.
    """
    measured = (_quantity_of(link, flows) for link in (cause.chain if cause.history else ()))
    found = [runaway for each in filter(None, measured) if (runaway := _as_a_runaway(*each))]
    drifted = [runaway for runaway, has_drifted in found if has_drifted]
    return drifted[-1] if drifted else found[-1][0] if found else None


def _quantity_of(link: Link, flows: Sequence[Flow]) -> tuple[Link, Quantity, Flow] | None:
    for flow in flows:
        for each in flow.at(link.file, link.line):
            if each.name == link.name != GRADIENT_NORM and each.late and link.end in each.late[:2]:
                return link, each, flow
    return None


def _as_a_runaway(link: Link, quantity: Quantity, flow: Flow) -> tuple[Runaway, bool] | None:
    """Returns the value as a runaway if it moved, and whether any sample caught it on the way."""
    start, limit = link.early, link.end
    if start is None or limit is None or start == limit:
        return None
    samples = [(update, high if limit > start else low) for update, low, high in quantity.past]

    def updates_under_way(is_geometric: bool) -> list[int]:
        shares = ((update, progress(value, start, limit, is_geometric)) for update, value in samples)
        return [update for update, share in shares if _UNDER_WAY[0] < share < _UNDER_WAY[1]]

    is_geometric = is_geometric_at_all(start, limit) and len(updates_under_way(True)) >= len(updates_under_way(False))
    under_way = updates_under_way(is_geometric)
    has_no_mask = quantity.early is not None and not is_geometric_at_all(start, quantity.early.peak + 1)
    runaway = Runaway(
        KnownStatement.of(quantity.line),
        quantity.name,
        quantity.role,
        start,
        limit,
        is_geometric,
        onset=min(under_way, default=quantity.late_update),
        has_any_sign=is_geometric and abs(limit) > 1 and has_no_mask,
        uses=sorted(quantity.uses & ARITHMETIC_USES),
        is_an_exponential=flow.is_an_exponential(quantity),
    )
    return runaway, len(under_way) >= 2
