"""Edits that keep the failing operation's operand within what it can take."""

from __future__ import annotations

import ast
import math

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.leads.inputs import huge_inputs
from nanbench.analysis.causes.leads.lead import Lead
from nanbench.edits.failing_operation import FailingOperation
from nanbench.edits.numbers import finite_mask, float_literal, floor_for, literal, margin
from nanbench.edits.proposal import Project, Proposal
from nanbench.evidence.flow import FORMATS
from nanbench.evidence.operations import operation_named
from nanbench.probe.source.expressions import called_name, is_constant, is_in_place, keys_of, number_in

_HIGHEST_EXPONENT, _HIGHEST_IN_FLOAT16 = 20, 10
_WITHIN_A_UNIT = ("beta.py", "dirichlet.py")
_STEPS_OF_ROUNDING, _MOST_ROUNDING = 100, 0.02
_NEAR_ZERO = 0.2
"""A divisor that has been this small a share of its size may well come to 0."""


def guard_of(places: list[FailingOperation]) -> Proposal | None:
    node, fault = places[0].node, places[0].found.fault
    if isinstance(node, ast.Call) and is_in_place(called_name(node)) and fault != "division":
        return None  # it would work on a copy
    if fault == "logarithm" and _is_of_a_saturated_network(places[0]):
        return None
    template = _divisor if fault == "division" else _exponent if fault == "exponential" else _domain
    proposals = [template(each) for each in places]
    return proposals[0]


def _is_of_a_saturated_network(place: FailingOperation) -> bool:
    """Whether a learned value may be 0 because a network's inputs are huge. Under a floor it would learn no more."""
    return any(each.has_gradient for each in place.found.operands) and any(huge_inputs(place.found.flow, []))


def _divisor(place: FailingOperation) -> Proposal | None:
    origin, extremes = place.origin, place.extremes
    if "overflow" in origin.detail or any(each.nonfinite for each in origin.inputs) or _is_a_share(place):
        return None
    is_signed = extremes is not None and extremes[0] < 0
    if place.is_whole and not is_signed:
        return _floor(place, "1")
    if origin.value == "nan" or origin.phase == "backward":
        return _epsilon(place, "Add {} to the divisor {}")
    # A tiny floor would turn the infinity into a number that does as much harm.
    quantity = place.quantity(place.operand)
    ranges = [each[1:] for each in quantity.past] if quantity else []
    ranges += [each[:2] for each in (quantity.early, quantity.late) if each] if quantity else []
    sizes = [size for each in (*ranges, extremes or ()) for size in each if size > margin(place.dtype)]
    # A 0 that is far from all its other values is a wrong datum, which a floor would hide.
    if is_signed or not sizes or min(sizes) > _NEAR_ZERO * max(sizes):
        return None
    return _floor(place, literal(floor_for(max(sizes))))


def _is_a_share(place: FailingOperation) -> bool:
    """Whether a value is divided by its own sum. A row that is all 0 would stay so under a floor."""
    draft, node = place.draft, place.node
    dividend = node.target if isinstance(node, ast.AugAssign) else draft.application(node).operands[0]
    name, operands = draft.application(draft.value_of(place.operand))
    return name == "sum" and [*map(ast.unparse, operands[:1])] == [ast.unparse(dividend)]


def _exponent(place: FailingOperation) -> Proposal | None:
    if operation_named(place.op).fault != "exponential":
        return None
    highest = str(_HIGHEST_IN_FLOAT16 if place.dtype == "float16" else _HIGHEST_EXPONENT)
    low = f"-{highest}" if place.op in ("cosh", "sinh") else ""
    place.draft.replace(place.operand, place.draft.clamped(place.operand, place.library, low, highest))
    return Proposal("bound", "cap_exponent", f"Keep the exponent {place.quoted} at or below {highest}", place.draft)


def _domain(place: FailingOperation) -> Proposal | None:
    """Keeps the operand off the edge of the function's domain, if only rounding or chance took it there."""
    draft, origin, is_a_root = place.draft, place.origin, place.found.fault == "root"
    domain = (0.0, math.inf) if is_a_root and place.op in ("pow", "power") else operation_named(place.op).domain
    if origin.library and origin.is_inside_torch and place.op != "atanh":
        domain = (0.0, 1.0) if origin.library.file.endswith(_WITHIN_A_UNIT) else None
    if domain is None:
        return None
    (low, high), extremes = domain, place.extremes
    # If where() discards the result, only its gradient does harm, and any valid operand will do.
    choices = (each for each in draft.nodes_at(origin.line) if draft.application(each).name == "where")
    is_discarded = any(place.node in ast.walk(each) for each in choices)
    if origin.value == "nan" and origin.phase != "backward":
        rounding = min(_MOST_ROUNDING, _STEPS_OF_ROUNDING * max(FORMATS[place.dtype].step, FORMATS["float32"].step))
        if not (is_discarded or (extremes and low - rounding <= extremes[0] and extremes[1] <= high + rounding)):
            return None  # a bound would only hide what put it so far outside
    elif is_a_root and not is_discarded:
        return _epsilon(place, "Add {} to {}, inside the root")
    near_one = literal(margin(place.dtype, beside=1))
    lowest = f"{literal(low)} + {near_one}" if low else near_one if high == 1 else literal(margin(place.dtype))
    if high == math.inf:
        return _floor(place, "1" if place.is_whole and not is_a_root and not low else lowest)
    highest = f"{literal(high)} - {near_one}"
    draft.replace(place.operand, draft.clamped(place.operand, place.library, lowest, highest))
    return Proposal("floor", _name("clamp", place), f"Keep {place.quoted} within [{lowest}, {highest}]", draft)


def _floor(place: FailingOperation, floor: str) -> Proposal:
    place.draft.replace(place.operand, place.draft.clamped(place.operand, place.library, low=floor))
    return Proposal("floor", _name("floor", place), f"Keep {place.quoted} at or above {floor}", place.draft)


def _epsilon(place: FailingOperation, summary: str) -> Proposal:
    draft, operand, small = place.draft, place.operand, literal(margin(place.dtype))
    is_arithmetic = isinstance(operand, ast.BinOp) and draft.application(operand).name
    draft.replace(operand, f"{draft.code(operand) if is_arithmetic else draft.atom(operand)} + {small}")
    return Proposal("floor", "epsilon", summary.format(small, place.quoted), draft)


def _name(verb: str, place: FailingOperation) -> str:
    return "_".join([verb, *keys_of(place.operand)[:1]])


def with_a_finite_mask(found: Slice, lead: Lead, project: Project) -> Proposal | None:
    """Masks with a number that 0 can be multiplied by. For a softmax, that would hide a row with nothing left in it."""
    draft = project.python_of(lead.line)
    if not (draft and found.origin) or operation_named(found.origin.op).fault == "mask":
        return None
    # The value may have been cast since it was masked.
    dtypes = {found.origin.dtype, *(each.late.dtype for each in found.flow.quantities if each.late)}
    value = float_literal(max(map(finite_mask, dtypes)))
    for each in draft.nodes_at(lead.line.excerpt.line):
        is_infinite = math.isinf(number_in(each) or 0) and any(map(is_constant, ast.walk(each)))
        if is_infinite and ast.unparse(each).count("-") == 1:
            draft.replace(each, value)
    return Proposal("floor", "finite_mask", f"Mask with {value}, which gives 0 when it is multiplied by 0", draft)
