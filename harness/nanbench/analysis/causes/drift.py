"""The root cause of a failure that finite values led up to, by growing or shrinking."""

from __future__ import annotations

import math
import re

from nanbench.analysis.causes.blame import Blame, blame, constants_near, sentinel
from nanbench.analysis.causes.chains import cause_at, chain_of, history_of, link_of, movement
from nanbench.analysis.causes.local_advice import Advice
from nanbench.analysis.causes.walk import DriftWalk, Trail
from nanbench.evidence.causes import MOST_CANDIDATES, Candidate, RootCause
from nanbench.evidence.flow import FORMATS, Flow, Line, Quantity
from nanbench.evidence.observation import Harm
from nanbench.evidence.operations import Fault
from nanbench.evidence.origin import Origin
from nanbench.evidence.text import figure

AT_A_POLE = ("logarithm", "root", "division", "domain")
# In decades. Healthy values drift by less, and so less does not explain a failure.
LEAST_DRIFT, _LEAST_IN_FLOAT16, _LEAST_OF_ANYTHING = 4.0, 2.0, 6.0
_SHARE_OF_A_RIVAL = 0.7
_AFTER_A_JUMP = 100
_SCALE = re.compile("std|sigma|scale|var")
_HIGH_RATE = 0.01
"""Ten times Adam's default. Adam moves a weight by about its learning rate in each step, at most."""


def of_a_drift(flow: Flow, origin: Origin | None, fault: Fault | None) -> RootCause | None:
    """Follow the origin's inputs back, or else whatever has drifted most, or else whatever has always been huge."""
    inputs = _inputs_at(flow, origin) if origin else []
    if fault in AT_A_POLE:
        trails = [trail for trail in _trails(DriftWalk(flow), inputs, LEAST_DRIFT) if _outweighs_a_pole(trail)]
        return of_trails(flow, trails) if trails else None
    anything = []
    if origin is None or origin.phase in ("backward", "optimizer"):
        inputs += [each for each in flow.quantities if "loss" in each.uses]
        anything = [each for each in flow.quantities if each.role == "write"]
    trails = (
        _trails(DriftWalk(flow), inputs, _LEAST_IN_FLOAT16 if origin and origin.dtype == "float16" else LEAST_DRIFT)
        or _trails(DriftWalk(flow), anything, _LEAST_OF_ANYTHING)
        or _trails(DriftWalk(flow, from_one=True), inputs, _LEAST_OF_ANYTHING)
    )
    return of_trails(flow, trails) if trails else None


def of_a_jump(flow: Flow, harm: Harm) -> RootCause | None:
    """Look for a sentinel in the batch that made the gradients jump, if the harm followed soon."""
    then = flow.at_a_jump or Flow()
    if harm.moment.update > max((each.late_update for each in then.quantities), default=0) + _AFTER_A_JUMP:
        return None
    written = [each for each in then.quantities if each.role == "write" or "loss" in each.uses]
    found = (sentinel(then, trail) for trail in _trails(DriftWalk(then, sees_masks=True), written, _LEAST_OF_ANYTHING))
    return next((of_a_blame(each, []) for each in found if each), None)


def of_a_sudden_overflow(flow: Flow, origin: Origin) -> RootCause | None:
    """Look for a sentinel as large as what the operation was given, which no sample had the chance to see."""
    peak = max((abs(float(end)) for each in origin.inputs for end in (each.low, each.high) if end), default=0.0)
    if not (near := constants_near(flow, peak)):
        return _of_any_huge_constant(flow, origin) if not peak else None
    advice = of_a_sentinel(f"The input at {origin.file}:{origin.line} was {figure(peak)}", near[0].text)
    return cause_at(near[0].line, "sentinel", near[0].text, advice, [])


def _of_any_huge_constant(flow: Flow, origin: Origin) -> RootCause | None:
    """Suspect a constant whose square overflows, where a library's inputs were not seen. It stays a guess."""
    least, masks = FORMATS.get(origin.dtype, FORMATS["float32"]).largest ** 0.5, flow.masks()
    huge = [each for each in flow.constants if each.value > least]
    huge = [each for each in huge if not any(math.isclose(each.value, -mask, rel_tol=1e-3) for mask in masks)]
    if not huge:
        return None
    advice = of_a_sentinel(f"A value overflowed at {origin.file}:{origin.line}", huge[0].text, is_sure=False)
    cause = cause_at(huge[0].line, "sentinel", huge[0].text, advice, [])
    cause.candidates = [Candidate(origin.file, origin.line, origin.code, "The overflow happened under it.")]
    return cause


def _trails(walk: DriftWalk, quantities: list[Quantity], least: float) -> list[Trail]:
    starts = walk.drifted(quantities, least)
    return walk.trails(starts) if starts else []


def _inputs_at(flow: Flow, origin: Origin) -> list[Quantity]:
    """Returns what went into the origin's line, or else into the nearest of its callers that was measured."""
    return next(filter(None, (flow.inputs_at(*place) for place in origin.places)), [])


def _outweighs_a_pole(trail: Trail) -> bool:
    """Whether a drift, and not the operation, is at fault. A value may be 0 once, and a softmax may saturate."""
    root = trail.root
    if any(drift.is_exponent and drift.quantity.line.calls & {"softmax", "sigmoid"} for drift in trail.path):
        return False
    is_a_schedule = root.quantity.kind == "number" and root.quantity.line.calls <= {"max", "min", "float", "exp"}
    return bool(trail.loop) or is_a_schedule or not root.is_falling


def of_trails(flow: Flow, trails: list[Trail]) -> RootCause:
    comparable = [each for each in trails if _weight(each) >= _SHARE_OF_A_RIVAL * _weight(trails[0])]
    # A trail can end for want of a measurement, so one that ends in an explanation comes first.
    found, *rivals = sorted((blame(flow, each) for each in comparable), key=lambda each: each.fault == "overflow")
    return of_a_blame(found, [each for each in rivals if each.fault != "overflow"])


def of_a_blame(found: Blame, rivals: list[Blame]) -> RootCause:
    chain = chain_of((drift.quantity, link_of(drift.quantity, drift.is_falling)) for drift in found.path)
    cause = cause_at(found.line, found.fault, found.subject.name, of_drift(found), chain)
    drifts = sorted(found.path, key=lambda drift: drift.quantity is not found.subject)
    cause.history = next(filter(None, (history_of(drift.quantity, drift.is_falling) for drift in drifts)), None)
    others = dict([*found.others, *((each.line, _reason(each)) for each in rivals if each.fault != found.fault)])
    others.pop(found.line, None)
    cause.candidates = [Candidate(*line.place, line.code, reason) for line, reason in others.items()][:MOST_CANDIDATES]
    return cause


def _weight(trail: Trail) -> float:
    return max(drift.effect for drift in trail.path if drift is trail.root or drift.is_exponent)


def _reason(rival: Blame) -> str:
    return of_drift(rival).explanation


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
