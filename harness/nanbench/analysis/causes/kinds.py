"""Naming the kind of fault, once the lines have been ranked."""

from __future__ import annotations

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.leads.lead import Lead, Part
from nanbench.analysis.causes.operation_advice import FaultyInput, is_of_a_saturated_tanh
from nanbench.evidence.operations import Fault, Mechanism

_KINDS: dict[Part, Fault] = {
    "first_holder": "data",
    "holder": "data",
    "none": "data",
    "shift": "data",
    "narrow": "low_precision",
    "simulator": "simulator",
    "handing_back": "feedback",
    "exponent": "exponential",
    "learned_weight": "coefficient",
    "target": "moving_target",
    "loss": "unbounded_loss",
    "rate": "step_size",
    "output": "step_size",
    "input": "growing_input",
    "divisor": "growing_input",
    "constant": "sentinel",
}


def kind_of(found: Slice, leads: list[Lead]) -> Fault | None:
    lead = _telling(leads)
    if lead.part == "state":
        return "coefficient" if is_a_coefficient(found, lead) else "feedback"
    if lead.part == "beginning" and lead.subject:
        is_an_exponent = any(each.is_exponent for each in lead.path)
        return "coefficient" if lead.subject.kind == "number" else "exponential" if is_an_exponent else "overflow"
    if lead.part == "margin" and lead.constant and lead.constant.value:
        return "low_precision"
    if lead.part == "first_holder" and found.harm and found.harm.kind == "zeroed":
        return "division" if "divide" in lead.line.operations else "overflow"
    return _KINDS.get(lead.part, "refused" if found.is_refused else found.fault)


def mechanism_of(found: Slice, leads: list[Lead]) -> Mechanism | None:
    lead, kind, origin = _telling(leads), kind_of(found, leads), found.origin
    quantities = [each.quantity for each in lead.path]
    seen: dict[Mechanism, object] = {
        "unbounded_scale": lead.part == "exponent" and sets_a_scale(found, lead),
        "network_feedback": lead.part == "handing_back",
        "learned_temperature": lead.part == "learned_weight",
        "compiled_simulator": kind == "simulator" and any(each.simulated_by for each in quantities),
        "infinity_in_a_table": kind == "data"
        and any(q.kind == "table" for q in quantities)
        and "inf" in quantities[0].held,
        "saturated_tanh": kind == "logarithm" and origin and is_of_a_saturated_tanh(FaultyInput(found)),
        "slope_at_zero": kind == "root" and origin and origin.phase == "backward",
        "single_element": kind == "variance" and origin and origin.has_a_lone_element,
        "negative_scale": kind == "refused" and lead.part == "sign",
        "float16_weights": kind == "low_precision" and found.flow.has_float16_weights,
    }
    return next((mechanism for mechanism, is_seen in seen.items() if is_seen), None)


def is_a_coefficient(found: Slice, lead: Lead) -> bool:
    """Whether a state that feeds itself is one number that is scaled or added to, and is no running average."""
    state = lead.subject
    own = [each for each in found.flow.inputs_at(*lead.line.place) if state and each.name == state.name]
    return bool(state and state.late and state.late.size == 1) and all(each.occurrences == 1 for each in own)


def sets_a_scale(found: Slice, lead: Lead) -> bool:
    """Whether the lead's value comes to divide something. It may have overflowed before a distribution took it."""
    path, quantities = {each.quantity for each in lead.path}, found.flow.quantities
    scales = (each for each in quantities if each.uses >= {"divisor", "squared"})
    written = (quantities[source] for each in scales for source in each.sources)
    is_taken = any(quantities[source] in path for each in written for source in each.sources)
    return is_taken or any("divisor" in each.uses for each in path)


def _telling(leads: list[Lead]) -> Lead:
    """Returns the lead that tells what happened. A setting says only where to change that."""
    first = leads[0]
    if first.part in ("setting", "bonus"):
        return next((each for each in leads if each.part not in ("setting", "bonus", "rate")), first)
    driven = (each for each in leads if each.part in ("exponent", "learned_weight"))
    return next(driven, first) if first.part == "rate" else first
