"""Root causes behind the failing operation: at its operand, at a choice of float16, or in a library's set-up."""

from __future__ import annotations

import re
from dataclasses import replace

from nanbench.analysis.causes.chains import cause_at, cause_at_origin, change_of_the_exponent
from nanbench.analysis.causes.local_advice import Advice
from nanbench.analysis.causes.operations import operand_of
from nanbench.evidence.causes import MOST_CANDIDATES, Candidate, RootCause
from nanbench.evidence.flow import Flow, Line, Quantity
from nanbench.evidence.operations import Fault
from nanbench.evidence.origin import Origin

_LOG_RATIO = re.compile(r"log_?p\w*.* - .*log_?p", re.I)
_CLIPS = frozenset({"clamp", "clip"})
_OPTIMIZER = re.compile("Adam|Adagrad|Adadelta|RMSprop|SGD")
_KEEP_FLOAT32 = "Keep the weights in float32 here, and use mixed precision for speed. bfloat16 has float32's range."
_OF_A_BONUS = "An entropy bonus rewards a larger std without limit, so a small reward cannot hold it down. Lower it."


def of_a_ratio(origin: Origin, flow: Flow, drift: RootCause | None) -> RootCause | None:
    """Explain an exp() that overflowed on the difference of two log-probabilities, as in PPO's ratio.

    A drift explains it better, unless that is a std which fell while clipped actions were scored. Those pile up on
    the bound, where a narrower policy always finds them more likely.
    """
    operand = operand_of(origin)
    if not _LOG_RATIO.search(origin.code if _lacks_its_expression(origin) else operand):
        return None
    clipped = _scored_after_clipping(flow)
    if drift and not (clipped and change_of_the_exponent(drift) < 0):
        return None
    apart = f"The log-probabilities in `{operand or origin.code}` were so far apart that their ratio overflowed."
    if clipped:
        advice = Advice(
            f"{apart} This line scores `{clipped.name}`, which has been clipped and so is not what the policy drew.",
            "Store and score the action as it was sampled, and clip only the copy that goes to the environment.",
        )
        cause = cause_at(clipped.line, "exponential", clipped.name, advice, [])
        cause.candidates = [Candidate(drift.file, drift.line, drift.code, drift.explanation)] if drift else []
        return cause
    bound = f"use `({operand}).clamp(max=20)`" if operand else "clamp their difference to at most 20"
    edit = (
        "Check that both are of the same action and observation. If they are, stop the epochs at a KL limit, "
        f"and {bound}."
    )
    return cause_at_origin(origin, "exponential", Advice(apart, edit))


def _scored_after_clipping(flow: Flow) -> Quantity | None:
    scored = (each for each in flow.quantities if each.line.is_users and f"log_prob({each.name})" in each.line.code)
    return next((each for each in scored if any(source.line.calls & _CLIPS for source in flow.sources_of(each))), None)


def source_of_a_zero(origin: Origin, flow: Flow) -> list[Candidate]:
    """Returns the earliest statement from which a divisor's 0 was handed on, if that is not the division's own."""
    path, following = list[Quantity](), [each for each in _divisors(origin, flow) if "spread" not in each.uses]
    while zeros := [each for each in following if each.late and each.late.low == 0 and each not in path]:
        path.append(max(zeros, key=lambda each: each.role != "call"))
        following = flow.sources_of(path[-1])
    lines: list[Line] = [each.line for each in path if each.line.is_users and not each.line.holds(*origin.places[0])]
    reason = "The 0 was handed on from here. If there should be none, a floor would only hide it."
    return [Candidate(*line.place, line.code, reason) for line in lines[-1:]]


def _divisors(origin: Origin, flow: Flow) -> list[Quantity]:
    inputs = flow.inputs_at(origin.file, origin.line)
    if _lacks_its_expression(origin):
        return [each for each in inputs if "divisor" in each.uses] or inputs  # a negative power divides too
    return [each for each in inputs if each.name in operand_of(origin)]


def _lacks_its_expression(origin: Origin) -> bool:
    """Whether only the line of the user's own operation is known, as on Python 3.10."""
    return not origin.expression and not origin.library


def of_an_optimizers_arithmetic(origin: Origin, fault: Fault, flow: Flow, advice: Advice) -> RootCause:
    """Names the line that makes the optimizer. If a library does that, it names the one that asks for float16."""
    line = flow.optimizers[0] if len(flow.optimizers) == 1 else None
    if fault != "low_precision" or not flow.with_float16 or (line and any(map(_OPTIMIZER.search, line.calls))):
        return cause_at_origin(origin, fault, advice, line)
    first, candidates = _lines_that_ask_for_float16(flow)
    cause = cause_at_origin(origin, fault, Advice(advice.explanation, _KEEP_FLOAT32), first)
    cause.candidates = candidates
    return cause


def of_float16_weights(flow: Flow) -> RootCause | None:
    """Names float16 as the likeliest cause, for a run that trains such weights and whose origin is not known."""
    if not (flow.has_float16_weights and (flow.with_float16 or flow.optimizers)):
        return None
    first, candidates = _lines_that_ask_for_float16(flow) if flow.with_float16 else (flow.optimizers[0], [])
    explanation = (
        "The weights are trained in float16, where nothing passes 65,504 and a small gradient's square is 0. "
        "That is the likeliest cause, though the operation that failed was not found."
    )
    cause = cause_at(first, "low_precision", "", Advice(explanation, _KEEP_FLOAT32), [])
    cause.candidates = candidates
    return cause


def _lines_that_ask_for_float16(flow: Flow) -> tuple[Line, list[Candidate]]:
    first, *others = sorted(flow.with_float16, key=lambda each: "model" not in each.code.lower())
    return first, [Candidate(*each.place, each.code, "It too asks for float16.") for each in others[:MOST_CANDIDATES]]


def with_set_up(cause: RootCause, origin: Origin | None, flow: Flow) -> RootCause:
    """Returns the cause at the line that makes the wrapper which holds it, or with any entropy bonus as a candidate."""
    measured = flow.at(cause.file, cause.line)
    if not measured or measured[0].line.is_users:
        return cause
    places = [(cause.file, cause.line), *(origin.places if origin else ())]
    if maker := next((each.line.made_by for place in places for each in flow.at(*place) if each.line.made_by), None):
        return replace(
            cause,
            file=maker.excerpt.file,
            line=maker.excerpt.line,
            code=maker.code,
            excerpt=maker.excerpt,
            explanation=f"A value went wrong inside what this line makes, at {cause.file}:{cause.line}.",
            edit="Check each argument here against the library's documentation. A discount or decay must be below 1.",
            candidates=[Candidate(cause.file, cause.line, cause.code, cause.explanation)],
        )
    if change_of_the_exponent(cause) > 0:
        bonuses = [Candidate(each.file, each.line, each.text, _OF_A_BONUS) for each in flow.entropy_bonuses]
        return replace(cause, candidates=[*bonuses, *cause.candidates][:MOST_CANDIDATES])
    return cause
