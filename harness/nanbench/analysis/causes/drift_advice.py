"""The explanation and the edit for a value that grew or shrank over many updates."""

from __future__ import annotations

import re

from nanbench.analysis.causes.blame import Blame
from nanbench.analysis.causes.chains import link_of, movement
from nanbench.analysis.causes.local_advice import Advice
from nanbench.evidence.flow import Line

_SCALE = re.compile("std|sigma|scale|var")
_HIGH_RATE = 0.01
"""Ten times Adam's default. Adam moves a weight by about its learning rate in each step, at most."""


def of_drift(found: Blame) -> Advice:
    subject, name = found.subject, f"`{found.subject.name}`"
    is_falling = any(drift.is_falling for drift in found.path if drift.quantity is subject)
    moved = movement(link_of(subject, is_falling))
    moved = f"The parameter {moved}" if subject.kind == "parameter" else moved
    if found.fault == "exponential":
        return _of_an_exponent(found, moved)
    if found.fault == "sentinel":
        return of_a_sentinel(moved, found.detail)
    if found.fault == "coefficient":
        if found.loss:
            return _of_a_learned_coefficient(found, found.loss, moved)
        if is_falling:
            return Advice(f"{moved}, and it is a divisor.", f"Give it a floor here, as in `max({subject.name}, 1e-2)`.")
        return Advice(
            f"{moved}. This statement keeps raising it, and nothing brings it back.",
            "Cap it here, and check that the target that it adapts to can be reached.",
        )
    if found.fault == "feedback":
        if is_falling:
            return Advice(
                f"{moved}, by decaying into itself, and it is a divisor.", "Give it a floor here, such as 1e-8."
            )
        if any(drift.quantity.kind == "network" for drift in found.path):
            return Advice(
                f"{moved}. It is fed back into the network that made it, and grows on each pass.",
                f"Bound {name} here, with `tanh` or a clamp, before it is fed back.",
            )
        return Advice(
            f"{moved}. This statement computes it from its own last value, with a gain above 1.",
            "Check the signs and factors here, so that the old value decays.",
        )
    explanation, edit = {
        "moving_target": (
            "It is computed from the network that is trained towards it, so each update raises the next target.",
            "Keep its discount below 1, and clamp it here to the largest return that is possible, r_max / (1 - gamma).",
        ),
        "growing_input": (
            "It goes into the network as it is.",
            "Observe its logarithm, its change or a ratio here, and not the raw value.",
        ),
        "simulator": (
            "The simulation is unstable: each step amplifies its state.",
            "Take smaller or semi-implicit steps here, and end the episode when the state leaves its physical range.",
        ),
        "step_size": (
            "The steps are so large that the weights diverge.",
            "Stop it from growing here." if subject.kind == "number" else "Lower this optimizer's learning rate.",
        ),
        "unbounded_loss": (
            "This loss has no minimum, so the optimizer lowers it for ever.",
            "Check the sign of each term here, and bound the one that rewards a larger output.",
        ),
    }.get(
        found.fault,
        ("No earlier value was seen to account for that.", "Give it a floor here." if is_falling else "Bound it here."),
    )
    return Advice(f"{moved}. {explanation}", edit)


def _of_a_learned_coefficient(found: Blame, loss: Line, moved: str) -> Advice:
    never_met = "kept pushing it. What it balances never met its target."
    if found.line is loss:
        edit = "Check the target's sign and size, and choose one that can be reached."
        return Advice(f"{moved}, because this loss {never_met}", edit)
    explanation = "{}, because the library's loss at {}:{} {}".format(moved, *loss.place, never_met)
    link = link_of(found.subject)
    pace = abs((link.end or 0.0) - (link.early or 0.0)) / max(1, (link.end_update or 0) - (link.early_update or 0))
    if pace < _HIGH_RATE:
        return Advice(explanation, "Set a target here that can be reached, or a fixed coefficient.")
    return Advice(
        f"{explanation} It moved by {pace:.2g} in each update, which takes a very high learning rate.",
        "Lower the learning rate here. If you set the target too, check that it can be reached.",
    )


def of_a_sentinel(what_happened: str, text: str, is_sure: bool = True) -> Advice:
    source = f"That {'comes' if is_sure else 'may come'} from `{text}`"
    return Advice(
        f"{what_happened}. {source}, which is finite, but is used as if it were data.",
        f"Replace `{text}` with a value of the data's own scale, or keep those entries out of training.",
    )


def _of_an_exponent(found: Blame, moved: str) -> Advice:
    name = found.subject.name
    exponent = next(drift.quantity for drift in found.path if drift.is_exponent)
    values = [drift.quantity for drift in found.path]
    if not any({"divisor", "squared"} <= each.uses or _SCALE.search(each.name) for each in values):
        return Advice(
            f"{moved}, and then went through exp() at {exponent.line.excerpt.file}:{exponent.line.excerpt.line}.",
            f"Bound `{name}` here, as with `10 * tanh({name} / 10)`. For a softmax, use `log_softmax`.",
        )
    explanation = f"{moved}. It sets a standard deviation through exp(), and nothing bounds it."
    if not found.line.is_users:
        return Advice(explanation, f"Bound `{name}` with the library's own option, or clamp it after each step.")
    if exponent.late and found.subject.late and exponent.late.size >= found.subject.late.size:
        if found.subject.role == "write" and "," in found.line.code.partition("=")[0]:  # it assigns others too
            return Advice(explanation, f"Add `{name} = {name}.clamp(-5, 2)` after this line.")
        if found.subject.role == "write":
            return Advice(explanation, "Add `.clamp(-5, 2)` to what this line computes.")
        return Advice(explanation, f"Replace `{name}` with `{name}.clamp(-5, 2)`.")
    return Advice(explanation, f"Clamp the part of `{name}` that becomes `{exponent.name}` to about [-5, 2] here.")
