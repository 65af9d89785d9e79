"""The leads on a drift that begins in weights, where the slice goes on through whatever trains them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from nanbench.analysis.causes.backward_slice import Trail, trails_from
from nanbench.analysis.causes.leads.inputs import huge_inputs
from nanbench.analysis.causes.leads.lead import LINES_NEARBY, MOST_FOR_A_SETTING, Lead, named
from nanbench.analysis.causes.settings import SMALL_WEIGHT, Constant, constant_behind
from nanbench.analysis.causes.symptoms import Examiner, Symptom, is_a_scale, upstream
from nanbench.evidence.flow import Flow, Line, MeasuredOptimizer, Quantity
from nanbench.evidence.operations import effects_of

_USUAL_RATE, _USUAL_RATE_OF_SGD = 1e-3, 1e-2
_MOST_OF_A_SLIP = 1.2
"""A factor between 1 and this was probably meant to be below 1."""


def is_learned(flow: Flow, quantity: Quantity) -> bool:
    """Whether the quantity is a parameter or a network's output. The call may have been measured before it drifted."""
    kinds = {each.kind for each in flow.sources_of(quantity) if each.line is quantity.line}
    is_of_a_parameter = quantity.role == "write" and quantity.has_gradient and "parameter" in kinds
    return quantity.kind in ("parameter", "network") or "network" in kinds or is_of_a_parameter


def leads_on_what_is_learned(trail: Trail) -> Iterator[Lead]:
    flow, root, path = trail.flow, trail.root.quantity, trail.path
    if root.kind != "parameter":
        yield from huge_inputs(flow, path)
    exponent = next((each.quantity for each in path if each.is_exponent), None)
    if exponent is None:
        yield from rates(flow, named(path), path, 0.8)
        yield Lead(root.line, 1.0 if trail.root.is_falling else 0.7, "output", named(path), path)
        yield from () if trail.root.is_falling else _of_the_loss(trail)
        return
    yield from _entropy_bonuses(trail)
    yield from rates(flow, named(path), path, 0.45 if root.line.is_users else 0.7)
    if loss := _own_loss(trail, exponent):
        yield from _of_a_learned_weight(trail, loss)
        return
    # Of several layers, it is the last whose output is to be bounded.
    end = max(at for at, each in enumerate(path) if each.quantity.line is exponent.line)
    layers = (at for at in range(1, end + 1) if path[at].quantity.kind == "network")
    start = max((at for at in layers if path[at - 1].quantity.role != "write"), default=0)  # and not what returned it
    yield Lead(path[start].quantity.line, 1.0, "exponent", named(path[start:]), path[start:])
    yield Lead(exponent.line, 0.75, "exponent", exponent, path)


def rates(flow: Flow, subject: Quantity | None, path: list[Symptom], least: float) -> Iterator[Lead]:
    """Yield each learning rate, with more weight the higher it is. The optimizer whose gradients grew comes first."""
    for optimizer in reversed(flow.optimizers):
        if "lr" not in optimizer.settings:
            yield Lead(optimizer.line, least, "rate", None, path)
            continue
        rate = flow.quantities[optimizer.settings["lr"]]
        if rate.early and rate.late and rate.late.high > max(100 * rate.early.high, 0.1):
            writer = next(iter(flow.other_sources_of(rate)), rate)
            yield Lead(writer.line, MOST_FOR_A_SETTING, "rate", writer, [Symptom(writer, "large"), *path])
        constant = constant_behind(flow, rate)
        decades = _decades_above_usual(optimizer, rate) + (1 if constant.is_given and constant.oddness >= 1 else 0)
        weight = min(MOST_FOR_A_SETTING, max(least + 0.05 * decades, 0.4 + 0.22 * decades))
        share = 1.0 if optimizer is flow.optimizers[-1] else 0.9
        yield Lead(constant.line, share * weight, "rate", subject, path, constant, optimizer.line)


def gains(flow: Flow, lines: Iterable[Line], subject: Quantity, path: list[Symptom]) -> Iterator[Lead]:
    """Yield each constant factor above 1 on these lines."""
    for each in (each for line in lines for each in flow.at(*line.place) if each.role in ("read", "call")):
        if not (isinstance(each.scalar, float) and each.scalar > 1 and "multiply" in each.through):
            continue
        is_certain = is_a_discount(flow, each)
        if each.is_floating or is_certain:
            constant = constant_behind(flow, each)
            is_a_slip = is_certain or each.scalar < _MOST_OF_A_SLIP or constant.is_given or not each.line.is_users
            yield Lead(constant.line, 1.1 if is_a_slip else 0.85, "setting", subject, path, constant, each.line)


def is_a_discount(flow: Flow, factor: Quantity) -> bool:
    """Whether a factor scales the old value of a sum that its statement adds to, as in `g = r + gamma * g`."""
    measured = flow.at(*factor.line.place)
    written = {each.name for each in measured if each.role == "write"}
    scaled = (each for each in measured if each.product == factor.product != 0 and each.role == "read")
    return "add" in factor.through and any(each.name in written for each in scaled)


def _decades_above_usual(optimizer: MeasuredOptimizer, rate: Quantity) -> float:
    usual = _USUAL_RATE if "eps" in optimizer.settings else _USUAL_RATE_OF_SGD
    is_scaled = optimizer.name != "Adadelta"  # its rate is meant to be 1
    return math.log10(rate.early.high / usual) if is_scaled and rate.early and rate.early.high > 0 else 0.0


def _behind_a_loss(flow: Flow) -> list[Quantity]:
    return upstream(flow, [each for each in flow.quantities if "loss" in each.uses], LINES_NEARBY)


def _own_loss(trail: Trail, exponent: Quantity) -> Line | None:
    """Returns the loss that trains a single parameter by itself, as a temperature is trained."""
    root, way = trail.root.quantity, [each.quantity for each in trail.path]
    if any(map(is_a_scale, way)) or not (root.kind == "parameter" and root.late and root.late.size == 1):
        return None
    results = (each for each in way if each.line is exponent.line and each.role == "write")
    is_cut = "detached" in exponent.uses or any(not each.has_gradient for each in results)
    trained = (
        each
        for each in _behind_a_loss(trail.flow)
        if each.kind == "parameter" and each.keys[:1] == root.keys[:1] and each.line is not root.line
        if "detached" not in each.uses and (is_cut or "exponent" not in each.uses)
    )
    return next((each.line for each in trained), None)


def _of_a_learned_weight(trail: Trail, loss: Line) -> Iterator[Lead]:
    flow, root, path = trail.flow, trail.root.quantity, trail.path
    yield Lead(loss, 1.1, "learned_weight", root, path, other=loss)
    yield Lead(root.line, 0.8, "learned_weight", root, path, other=loss)
    for each in flow.inputs_at(*loss.place):
        if each.scalar and "adds" in effects_of(each.through[:1]):
            target = constant_behind(flow, each)
            if not target.is_given:  # it may come of the action's size, which is not for changing
                target = Constant([next((held for held in target.way if held.role == "write"), each)], None)
            if target.line.is_users:
                yield Lead(target.line, 1.15, "setting", root, path, target, loss)


def _entropy_bonuses(trail: Trail) -> Iterator[Lead]:
    """Yield the constant weight of each entropy in a loss, if that and the exponent have both risen."""
    flow, root = trail.flow, trail.root.quantity
    if not (root.late and root.early and root.late.high > root.early.high):
        return
    factors = [each for each in _behind_a_loss(flow) if each.product and each.is_floating]
    entropies = {(each.line, each.product) for each in factors if _is_a_risen_entropy(flow, each)}
    for each in factors:
        if (each.line, each.product) in entropies and isinstance(each.scalar, float) and each.scalar > 0:
            constant, decades = constant_behind(flow, each), math.log10(max(1.0, each.scalar / SMALL_WEIGHT))
            # Where the user's own line could bound the value, that is the surer change.
            most = MOST_FOR_A_SETTING if constant.is_given or not root.line.is_users else 0.95
            weight = min(most, 0.8 + 0.25 * decades)
            yield Lead(constant.line, weight, "bonus", named(trail.path), trail.path, constant, each.line)


def _is_a_risen_entropy(flow: Flow, factor: Quantity) -> bool:
    behind = (each for each in upstream(flow, [factor], 2 * LINES_NEARBY) if each.role != "read" and each.rise() > 0.5)
    return factor.has_gradient and factor.rise() > 0.5 and any("spreads" in each.line.effects for each in behind)


def _of_the_loss(trail: Trail) -> Iterator[Lead]:
    """Yield a target that is computed from the weights that it trains, or else a loss that has no minimum."""
    flow, examiner = trail.flow, Examiner(trail.flow)
    losses = examiner.drifted((each for each in flow.quantities if "loss" in each.uses), 1.0)
    ways = (way for way in trails_from(examiner, losses) if way.root.own >= 0.4 * trail.root.own)
    if target := next(filter(None, (_moving_target(way) for way in ways if is_learned(flow, way.root.quantity))), None):
        yield target
        yield from gains(flow, [target.line], target.subject or trail.root.quantity, target.path)
    elif losses and (last := losses[0].quantity).late and last.late.high < 0:
        made = next((each for each in flow.sources_of(last) if each.role == "write"), last)
        yield Lead(made.line, 1.05, "loss", named(trail.path), trail.path)


def _moving_target(way: Trail) -> Lead | None:
    """Returns the first sum on the way to a loss that adds to a network's output with no gradient."""
    loss, graph = way.path[-1], way.sources
    for each in sorted(graph.upstream(loss), key=lambda each: len(graph.upstream(each))):
        target = each.quantity
        is_cut = not target.has_gradient or any("detached" in source.quantity.uses for source in graph.of(each))
        is_a_sum = target.role == "write" and "add" in target.line.operations
        if is_cut and is_a_sum and (start := graph.path_between(way.root, each)):
            return Lead(target.line, 1.05, "target", target, [*start[:-1], *graph.path_between(each, loss)])
    return None
