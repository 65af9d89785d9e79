"""The root cause of a failure in an optimizer's own arithmetic, as when it works in float16."""

from __future__ import annotations

import re

from nanbench.analysis.causes.chains import cause_at_origin
from nanbench.analysis.causes.local_advice import Advice
from nanbench.evidence.causes import MOST_CANDIDATES, Candidate, Fault, RootCause
from nanbench.evidence.flow import Flow
from nanbench.evidence.origin import Origin

_OPTIMIZER = re.compile("Adam|Adagrad|Adadelta|RMSprop|SGD")


def of_an_optimizers_arithmetic(origin: Origin, fault: Fault, flow: Flow, advice: Advice) -> RootCause:
    """Names the line that makes the optimizer. If a library does that, it names the one that asks for float16."""
    line = flow.optimizers[0] if len(flow.optimizers) == 1 else None
    if fault != "low_precision" or not flow.with_float16 or (line and any(map(_OPTIMIZER.search, line.calls))):
        return cause_at_origin(origin, fault, advice, line)
    first, *others = sorted(flow.with_float16, key=lambda each: "model" not in each.code.lower())
    edit = "Keep the weights in float32 here, and use mixed precision for speed. bfloat16 has float32's range."
    cause = cause_at_origin(origin, fault, Advice(advice.explanation, edit), first)
    cause.candidates = [Candidate(*each.place, each.code, "It too asks for float16.") for each in others]
    del cause.candidates[MOST_CANDIDATES:]
    return cause
