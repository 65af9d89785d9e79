"""Choosing the line to edit, and the kind of fault, from the trail of a drift."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from nanbench.analysis.causes.walk import Drift, DriftWalk, Trail
from nanbench.evidence.flow import Constant, Flow, Line, Quantity
from nanbench.evidence.operations import Fault

_PACKS = frozenset({"stack", "cat", "concatenate", "hstack", "column_stack", "array", "tensor", "as_tensor"})
_RATE = re.compile(r"(?<![a-z])(lr|learning_rate)(?![a-z])")
_STATISTIC = re.compile("mean|var|std|avg|average|baseline|running")
_SUM = re.compile(r" \+=? ")
_ARITHMETIC = re.compile(r" [-+*/@]=? ")
_SENTINEL_DECADES = 2.5
"""How far a constant may be from the first huge value, which may be a mean over a batch that holds it."""


@dataclass
class Blame:
    line: Line
    fault: Fault
    subject: Quantity
    """The value to speak of."""
    path: list[Drift]
    others: list[tuple[Line, str]] = field(default_factory=list)
    """Other lines that the evidence fits, each with the reason."""
    detail: str = ""
    """The text of the constant, if the fault is a sentinel."""
    loss: Line | None = None
    """The loss that trains a coefficient, if that is learned."""


def blame(flow: Flow, trail: Trail) -> Blame:
    networks = [drift for drift in trail.loop if drift.quantity.kind == "network"]
    if networks and all(drift.quantity.is_of_several for drift in networks):  # a stack of layers, and no loop
        trail = Trail(_from(networks[0], trail), [], trail.sources)
    if simulated := _out_of_a_simulator(trail):
        found = simulated
    elif trail.loop:
        found = _of_a_loop(flow, trail)
    elif any(drift.is_exponent for drift in trail.path) and _is_learned(flow, trail.root.quantity):
        found = _of_an_exponent(flow, trail)
    elif _is_learned(flow, trail.root.quantity) and not trail.root.is_falling:
        found = _of_weights(flow, trail)
    else:
        found = _of_data(flow, trail)
    if not found.line.is_users:
        found.line = next((d.quantity.line for d in found.path if d.quantity.line.is_users), found.line)
    return found


def _out_of_a_simulator(trail: Trail) -> Blame | None:
    """Blames a compiled simulator, if the growth begins in what was taken from one."""
    for drift in trail.loop or [trail.root]:
        if (line := drift.quantity.simulated_by) and not drift.is_falling:
            return Blame(line, "simulator", drift.quantity, _from(drift, trail))
    return None


def _is_learned(flow: Flow, quantity: Quantity) -> bool:
    """Whether the quantity is a parameter or a network's output. The call may have been measured before it drifted."""
    on_its_line = [each for each in flow.sources_of(quantity) if each.line is quantity.line]
    return (
        quantity.kind in ("parameter", "network")
        or any(each.kind == "network" for each in on_its_line)
        or (
            quantity.role == "write" and quantity.has_gradient and any(each.kind == "parameter" for each in on_its_line)
        )
    )


def _named(path: list[Drift]) -> Quantity:
    """Returns the first value on the path that has a variable's name, if that is on the first line."""
    first = path[0].quantity
    assigned = (d.quantity for d in path if d.quantity.line is first.line and d.quantity.role == "write")
    return first if first.role != "call" else next((q for q in assigned if q.name.isidentifier()), first)


def _of_a_loop(flow: Flow, trail: Trail) -> Blame:
    writes = [drift for drift in trail.loop if drift.quantity.role == "write"] or trail.loop
    networks = [d for d in trail.loop if d.quantity.kind == "network" and not d.quantity.is_of_several]
    if ways := [trail.sources.path_between(drift, drift)[:-1] for drift in networks]:
        # A library that serves several networks seems to join each one's output to every input. Those that only read
        # what has grown then seem to be in the loop too, but by a way that leads through more of them.
        around = min(ways, key=lambda way: (sum(drift.quantity.kind == "network" for drift in way), len(way)))
        network = around[0]
        # The network has to amplify something. The line after it hands that on with no bound.
        later = [d for d in around if d.quantity.line is not network.quantity.line and d.quantity.line.is_users]
        handing_on = next((d for d in later if d.quantity.role == "write"), network).quantity
        return Blame(handing_on.line, "feedback", handing_on, list(dict.fromkeys([*around, *_from(network, trail)])))
    update = max(
        writes,
        key=lambda d: (_updates_itself(d, trail), bool(_ARITHMETIC.search(d.quantity.line.code)), d.quantity.sample),
    )
    path = _from(update, trail)
    state = update.quantity
    is_one_sided = state.late is not None and state.late.low * state.late.high >= 0
    is_alone = len({d.quantity.name for d in writes if _ARITHMETIC.search(d.quantity.line.code)}) <= 1
    if not update.is_falling and (observed := _into_a_network(flow, state)):
        if is_alone and is_one_sided:
            lines = [q.line for q in observed if q.line.is_users and all(d.quantity.line is not q.line for d in writes)]
            packing = next((line for line in lines if line.calls & _PACKS), lines[0] if lines else state.line)
            return Blame(packing, "growing_input", state, path)
        return Blame(state.line, "simulator", state, path)
    if is_alone and state.late and state.late.size == 1 and not _STATISTIC.search(state.name):
        return Blame(state.line, "coefficient", state, path)
    return Blame(state.line, "feedback" if is_alone else "simulator", state, path)


def _from(start: Drift, trail: Trail) -> list[Drift]:
    """Returns the way to the failure from another place in the trail's loop."""
    return trail.sources.path_between(start, trail.path[-1]) if start is not trail.path[-1] else [start]


def _updates_itself(drift: Drift, trail: Trail) -> bool:
    return any(each.quantity.name == drift.quantity.name for each in trail.sources.of(drift))


def _into_a_network(flow: Flow, source: Quantity) -> list[Quantity]:
    """Returns the shortest way by which a value that has grown reaches a network's input, still grown."""
    from nanbench.analysis.causes.graph import shortest_path

    grown = [each for each in flow.quantities if each.rise() >= source.rise() / 3 or "inf" in each.held]
    edges = ((earlier, each) for each in grown for earlier in flow.sources_of(each))
    return shortest_path(edges, source, lambda each: "network_input" in each.uses)


def _of_an_exponent(flow: Flow, trail: Trail) -> Blame:
    root = trail.root.quantity
    exponent = next(drift.quantity for drift in trail.path if drift.is_exponent)
    result = next(
        (d.quantity for d in trail.path if d.quantity.line is exponent.line and d.quantity.role == "write"), None
    )
    is_constant = "detached" in exponent.uses or (result is not None and not result.has_gradient)
    if root.kind == "parameter" and root.late and root.late.size == 1:
        name = root.name.rpartition(".")[2]
        elsewhere = (q for q in flow.quantities if q.kind == "parameter" and q.name.rpartition(".")[2] == name)
        trained = [
            q for q in elsewhere if q.line is not root.line and "detached" not in q.uses and _is_in_a_loss(flow, q)
        ]
        if trained and (is_constant or "exponent" not in trained[-1].uses) and not _is_a_scale(trail):
            # A library's own loss is not for editing. The call that makes its optimizer has its target and its rate.
            line = flow.optimizers[-1] if flow.optimizers and not trained[-1].line.is_users else trained[-1].line
            return Blame(line, "coefficient", root, trail.path, loss=trained[-1].line)
    return Blame(root.line, "exponential", _named(trail.path), trail.path)


def _is_a_scale(trail: Trail) -> bool:
    return any({"divisor", "squared"} <= drift.quantity.uses for drift in trail.path)


def _is_in_a_loss(flow: Flow, quantity: Quantity) -> bool:
    """Whether the quantity's line calls backward(), or computes what backward() is called on."""
    losses = [each for each in flow.quantities if "loss" in each.uses]
    lines = {each.line for loss in losses for each in (loss, *flow.sources_of(loss))}
    return quantity.line in lines or any(q.role == "write" and "loss" in q.name for q in flow.at(*quantity.line.place))


def _of_weights(flow: Flow, trail: Trail) -> Blame:
    root, subject = trail.root.quantity, _named(trail.path)
    if rate := _grown_rate(flow):
        return Blame(rate.line, "step_size", rate, trail.path)
    optimizer = flow.optimizers[-1:]
    from_losses = DriftWalk(flow)
    losses = from_losses.drifted((each for each in flow.quantities if "loss" in each.uses), 1.0)
    if target := _moving_target(flow, from_losses.trails(losses) if losses else [], trail.root.own):
        too_large = [(line, "Its steps may be too large.") for line in optimizer if "SGD" in line.calls]
        return Blame(target[0].line, "moving_target", target[0], target[1], too_large)
    loss = losses[0].quantity if losses else None
    if loss and loss.late and loss.late.high < 0:
        made = next((each for each in flow.sources_of(loss) if each.role == "write"), loss)
        return Blame(made.line, "unbounded_loss", subject, trail.path)
    if optimizer:
        return Blame(
            optimizer[0], "step_size", subject, trail.path, [(root.line, "Nothing bounds the value that it computes.")]
        )
    return Blame(root.line, "step_size", subject, trail.path)


def _grown_rate(flow: Flow) -> Quantity | None:
    rates = (q for q in flow.quantities if q.role == "write" and q.kind == "number" and _RATE.search(q.name.lower()))
    return next((q for q in rates if q.early and q.late and q.late.high > max(100 * q.early.high, 0.1)), None)


def _moving_target(flow: Flow, trails: list[Trail], decades: float) -> tuple[Quantity, list[Drift]] | None:
    """Returns the first sum that a loss is given which adds to a network's output with no gradient, and its path."""
    for trail in trails:
        if _is_learned(flow, trail.root.quantity) and trail.root.own >= 0.4 * decades:
            loss = trail.path[-1]
            for drift in sorted(trail.sources.upstream(loss), key=lambda each: len(trail.sources.upstream(each))):
                is_cut = not drift.quantity.has_gradient or any(
                    "detached" in d.quantity.uses for d in trail.sources.of(drift)
                )
                is_a_sum = drift.quantity.role == "write" and _SUM.search(drift.quantity.line.code)
                if is_cut and is_a_sum and (path := trail.sources.path_between(trail.root, drift)):
                    return drift.quantity, [*path[:-1], *trail.sources.path_between(drift, loss)]
    return None


def sentinel(flow: Flow, trail: Trail) -> Blame | None:
    """Look for a constant in the user's code that is about as large as the first huge value."""
    root = trail.root.quantity
    if root.late is None or not root.late.peak or trail.root.is_falling or trail.loop:
        return None
    near = constants_near(flow, root.late.peak, root.line)
    if not near or (near[0].line is not root.line and trail.root.own < 4):
        return None
    others = [(each.line, f"It too spells out `{each.text}`.") for each in near[1:] if each.value == near[0].value]
    return Blame(near[0].line, "sentinel", root, trail.path, others, near[0].text)


def constants_near(flow: Flow, peak: float, line: Line | None = None) -> list[Constant]:
    """Returns those of about that size, the nearest first. Among equals, one on that line comes first."""
    distances = {each: abs(math.log10(each.value) - math.log10(max(peak, 1.0))) for each in flow.constants}
    near = [each for each in flow.constants if distances[each] <= _SENTINEL_DECADES]
    return sorted(near, key=lambda each: (round(distances[each], 1), each.line is not line))


def _of_data(flow: Flow, trail: Trail) -> Blame:
    root, path = trail.root.quantity, trail.path
    if found := sentinel(flow, trail):
        return found
    if not trail.root.is_falling and _into_a_network(flow, root):
        return Blame(root.line, "growing_input", root, path)
    if root.kind == "number":
        return Blame(root.line, "coefficient", root, path)
    return Blame(root.line, "exponential" if any(drift.is_exponent for drift in path) else "overflow", root, path)
