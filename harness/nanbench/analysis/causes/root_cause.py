"""`root_cause`, which trials and `diagnose` both call."""

from __future__ import annotations

from collections.abc import Sequence

from nanbench.analysis.causes import local_advice
from nanbench.analysis.causes.chains import cause_at_origin
from nanbench.analysis.causes.data import of_a_checked_bound, of_an_infinite_divisor, of_data
from nanbench.analysis.causes.drift import AT_A_POLE, of_a_drift, of_a_jump, of_a_sudden_overflow
from nanbench.analysis.causes.operands import (
    of_a_ratio,
    of_an_optimizers_arithmetic,
    of_float16_weights,
    source_of_a_zero,
    with_set_up,
)
from nanbench.analysis.causes.operations import fault_of, lost_margin
from nanbench.analysis.causes.refusal import of_a_refusal
from nanbench.evidence.causes import RootCause
from nanbench.evidence.flow import Flow
from nanbench.evidence.observation import Harm
from nanbench.evidence.origin import Origin


def root_cause(harm: Harm, origin: Origin | None, flows: Sequence[Flow]) -> RootCause | None:
    """Returns the line to edit, if there is evidence of one. The first flow is that of the harmed process."""
    flow = flows[0] if flows else Flow()
    cause = _by_the_first_rule_that_fits(harm, origin, flow, flows)
    return cause and with_set_up(cause, origin, flow)


def _by_the_first_rule_that_fits(
    harm: Harm, origin: Origin | None, flow: Flow, flows: Sequence[Flow]
) -> RootCause | None:
    fault = fault_of(origin) if origin else None
    if harm.kind == "refused":
        return of_a_refusal(flow)
    if found := of_a_jump(flow, harm):
        return found
    if origin is None:
        found = of_an_infinite_divisor(flows) if harm.kind == "zeroed" else of_a_checked_bound(flow)
        return found or of_a_drift(flow, None, None) or of_float16_weights(flow)
    if fault == "data":
        return of_data(origin, flows)
    if fault in AT_A_POLE and (margin := lost_margin(origin, flow)):
        return cause_at_origin(origin, "low_precision", local_advice.of_a_lost_margin(margin), margin.line)
    drift = None if fault in ("variance", "mask") else of_a_drift(flow, origin, fault)
    if found := (of_a_ratio(origin, flow, drift) if fault == "exponential" else None) or drift:
        return found
    if fault == "overflow" and (found := of_a_sudden_overflow(flow, origin)):
        return found
    inputs = flow.inputs_at(origin.file, origin.line)
    upstream = " ".join(source.line.code for each in inputs for source in flow.sources_of(each))
    advice = local_advice.of_an_operation(origin, fault, upstream)
    if origin.phase == "optimizer" and origin.library and fault in ("low_precision", "division"):
        return of_an_optimizers_arithmetic(origin, fault, flow, advice)
    cause = cause_at_origin(origin, fault, advice)
    cause.candidates = source_of_a_zero(origin, flow) if fault == "division" else []
    return cause
