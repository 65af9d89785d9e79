"""The root cause of a finite value that a distribution, a sampler or a conversion refused."""

from __future__ import annotations

from nanbench.analysis.causes.chains import cause_at, chain_of, history_of, link_of, movement
from nanbench.analysis.causes.drift import LEAST_DRIFT, of_trails
from nanbench.analysis.causes.local_advice import Advice
from nanbench.analysis.causes.walk import DriftWalk
from nanbench.evidence.causes import RootCause
from nanbench.evidence.flow import FORMATS, Flow, Quantity, RejectedParameter
from nanbench.evidence.text import figure

_STEPS_OF_ROUNDING = 4


def of_a_refusal(flow: Flow) -> RootCause | None:
    if flow.refusal and flow.running and (advice := _of_a_needless_refusal(flow.refusal)):
        return cause_at(flow.running[0], "refused", flow.refusal.name, advice, [])
    for line in flow.running:
        inputs = [each for each in flow.quantities if each.line is line and each.role != "write"]
        if crossed := min(
            filter(_has_crossed_zero, inputs),
            key=lambda q: q.early is q.late or not q.early or q.early.low <= 0,
            default=None,
        ):
            return _of_a_crossing(flow, crossed)
        walk = DriftWalk(flow)
        if starts := walk.drifted(inputs, LEAST_DRIFT):
            return of_trails(flow, walk.trails(starts))
    if line_ := next((each for each in flow.running if each.is_users), next(iter(flow.running), None)):
        advice = Advice(
            "A value that this statement passes on is outside what the operation accepts. The error names it.",
            "Map it into the range that the error gives, before it is passed on.",
        )
        return cause_at(line_, "refused", "", advice, [])
    return None


def _of_a_needless_refusal(refusal: RejectedParameter) -> Advice | None:
    """Explains the rejection of a value that is only left over, or only off by rounding."""
    name, miss = refusal.name, refusal.miss
    # The errors of rounding add up over a sum as the steps of a random walk do.
    is_rounding = miss is not None and miss <= _STEPS_OF_ROUNDING * FORMATS[refusal.dtype].step * refusal.width**0.5
    rounding = (
        f"A sum of {refusal.width:,} of them misses 1 by {figure(miss or 0)}, which is only {refusal.dtype}'s rounding."
    )
    if refusal.is_left_over:
        return Advice(
            f"This call was not given `{name}`. They are left on the object from before, and torch checks them again. "
            f"{rounding if is_rounding else ''}".strip(),
            f'Remove them first, with `self.__dict__.pop("{name}", None)`, or make a new distribution.',
        )
    if is_rounding:
        return Advice(f"`{name}` are valid, but torch's check is too strict. {rounding}", "Pass the logits instead.")
    return None


def _has_crossed_zero(quantity: Quantity) -> bool:
    early, late = quantity.early, quantity.late
    return bool(early and late and late.low < 0 and (early.low > 0 or {"divisor", "squared"} <= quantity.uses))


def _is_an_older_sight_of(source: Quantity, value: Quantity) -> bool:
    """Whether `source` is the same value further upstream, last measured before it crossed 0."""
    if not (source.early and source.late and value.late and 0 <= source.late.low < source.early.low):
        return False
    if source.late_update < value.late_update and _has_crossed_zero(value):
        is_same_variable = source.name.rpartition(".")[2] == value.name.rpartition(".")[2]
        return value.role == "read" and source.role == "write" and is_same_variable
    return source.late[:2] == value.late[:2]


def _of_a_crossing(flow: Flow, refused: Quantity) -> RootCause:
    path = [refused]
    while earlier := [q for q in flow.sources_of(path[0]) if q not in path and _has_crossed_zero(q)]:
        path.insert(0, earlier[0])
    while earlier := [q for q in flow.sources_of(path[0]) if q not in path and _is_an_older_sight_of(q, path[0])]:
        path.insert(0, earlier[0])
    first = next((each for each in path if each.line.is_users), path[0])
    moved = movement(link_of(first, is_falling=True))
    if refused.late and not _has_crossed_zero(first):
        moved += f" by update {first.late_update:,}, and then to {figure(refused.late.low)}"
    if first.kind == "number":
        edit = f"Give it a floor here, as in `max({first.name}, 1e-2)`."
    else:
        edit = f"Use `softplus({first.name})`, which is always positive, or learn its logarithm."
    if first.kind == "parameter":
        moved = f"The parameter {moved}"
    advice = Advice(f"{moved}, and it has to be positive.", edit)
    cause = cause_at(first.line, "refused", first.name, advice, chain_of((q, link_of(q, True)) for q in path))
    cause.history = history_of(first, is_falling=True)
    return cause
