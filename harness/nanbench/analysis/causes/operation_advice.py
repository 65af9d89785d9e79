"""The explanation and the edit for a fault that lies in the failing operation itself."""

from __future__ import annotations

from typing import NamedTuple

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.symptoms import upstream
from nanbench.evidence.flow import FORMATS, RejectedParameter
from nanbench.evidence.operations import effects_of, family_of, operation_named, position_among
from nanbench.evidence.origin import Origin
from nanbench.evidence.text import figure

_ROUNDING = 1e-3
"""A negative operand that is nearer to 0 than this may be so by rounding alone."""

_NO_ROUNDING = "Mend what computes it. That is no rounding, so a floor would only hide it."


class Advice(NamedTuple):
    explanation: str
    edit: str


class FaultyInput:
    """What went into the failing operation, in the user's words where they are known."""

    def __init__(self, found: Slice) -> None:
        assert found.origin
        self.origin, self.op = found.origin, family_of(found.origin.op)
        origin, values = found.origin, [each for each in found.operands if each.role != "literal"]
        direct = [each for each in values if position_among(each.through, self.op) == 0]
        direct = [each for each in direct if each.kind != "container"]
        is_the_only_one = len(direct) == len(values) == 1 and not origin.is_inside_torch
        self.text = origin.operand or (direct[0].name if is_the_only_one else "")
        self.name = f"`{self.text}`" if self.text else f"The input of {self.op.strip('_')}()"
        self.call = f"`{origin.expression}`" if origin.expression else f"{self.op}()"
        self.quantities = values
        ways = [(q.through, at) for q in values if (at := position_among(q.through, self.op)) is not None]
        self.before = {name for through, at in ways for name in through[:at]}
        """The operations that its own statement puts it through first."""
        self.after = {name for through, at in ways for name in through[at + 1 :]}
        earlier = (each.line for each in upstream(found.flow, values, 2) if each.role == "write")
        self.earlier = self.before.union(*(line.operations for line in earlier))
        """Those, and the operations of the two statements before."""
        is_torch = not origin.op.startswith(("numpy.", "python."))
        is_second = operation_named(self.op).divisor == -1 or self.op.startswith("xlog")
        elements = {each.name: each for each in origin.inputs}
        self.element = element = elements.get(("other" if is_second else "self") if is_torch else self.text)
        is_single = element and element.value and "," not in element.value and origin.phase != "backward"
        self.value = element.value if element and is_single else None

    def was(self, value: str) -> str:
        return f"{self.name} was {value}"

    def floored(self) -> str:
        if self.is_bounded:
            return "Its lower bound lets that through, so raise the bound."
        return f"Keep {self.name if self.text else 'it'} above 0, or skip that case."

    @property
    def is_bounded(self) -> bool:
        return "bounds" in effects_of(self.before) and not effects_of(self.before) & {"scales"}

    @property
    def is_negative(self) -> bool:
        return self.origin.value == "nan" and self.origin.phase != "backward"

    @property
    def is_far_below_zero(self) -> bool:
        return self.value is not None and float(self.value) < -_ROUNDING


def of_an_operation(found: Slice) -> Advice:
    operand, fault = FaultyInput(found), found.fault
    origin = operand.origin
    if origin.phase == "optimizer" and origin.library and fault in ("low_precision", "division"):
        return _of_an_optimizer(origin)
    if fault != "mask" and (spoiled := [each for each in origin.inputs if each.nonfinite]) and origin.value == "nan":
        names = " and ".join(f"`{each.name}`" for each in spoiled if origin.op.startswith(("numpy.", "python.")))
        return Advice(
            f"{operand.call} made NaN of {names or 'inputs'} that were infinite already.",
            "Keep them finite where they are made. A floor here would not help.",
        )
    if fault == "logarithm":
        return _of_a_logarithm(operand)
    if fault in ("root", "division"):
        advice = _of_a_root(operand) if fault == "root" else _of_a_division(operand)
        if origin.phase == "backward" and "where" in operand.after:
            return Advice(f"{advice.explanation} where() hides the result, but not its gradient.", advice.edit)
        return advice
    if fault == "variance":
        return _of_a_statistic(operand)
    if fault == "mask":
        return _of_a_mask(operand)
    if fault == "domain":
        edit = f"Keep {operand.name} strictly inside that function's domain, if only rounding takes it outside."
        edit += " Otherwise mend what computes it."
        return Advice(
            f"{operand.was(operand.value or 'too far from 0')}, at or past the edge of {operand.op}().",
            "Tighten its bounds." if operand.is_bounded else edit,
        )
    if fault == "exponential" and operand.op not in ("pow", "div"):
        return _of_an_exponential(operand)
    if fault == "low_precision":
        return Advice(
            f"{operand.call} passed {FORMATS['float16'].largest:,.0f}, the most that float16 holds.",
            "Do this step in float32.",
        )
    if fault in ("overflow", "exponential"):
        return Advice(
            f"{operand.call} passed what {origin.dtype or 'its type'} holds.",
            "Bound or rescale its inputs where they are made. A wider type would only put the failure off.",
        )
    return Advice(f"{operand.call} is not defined for the inputs that it got.", "Keep them inside what it can take.")


def of_a_refusal(refusal: RejectedParameter | None) -> Advice:
    """Explains a rejection where no earlier line accounts for the value."""
    if refusal is None or not (refusal.is_left_over or refusal.is_rounding):
        extremes = refusal.extremes if refusal else None
        values = (
            f" `{refusal.name}` went from {figure(extremes.low)} to {figure(extremes.high)}."
            if refusal and extremes
            else ""
        )
        return Advice(
            f"A value that this statement passes on is outside what the operation accepts.{values}",
            "Map it into the range that the error gives, before it is passed on.",
        )
    name, miss = refusal.name, figure(refusal.miss or 0)
    rounding = f"A sum of {refusal.width:,} of them misses 1 by {miss}, which is only {refusal.dtype}'s rounding."
    if refusal.is_left_over:
        return Advice(
            f"This call was not given `{name}`. They are left on the object from before, and torch checks them again. "
            f"{rounding if refusal.is_rounding else ''}".strip(),
            f'Remove them first, with `self.__dict__.pop("{name}", None)`, or make a new distribution.',
        )
    return Advice(f"`{name}` are valid, but torch's check is too strict. {rounding}", "Pass the logits instead.")


def is_of_a_saturated_tanh(operand: FaultyInput) -> bool:
    uses = {use for each in operand.quantities for use in each.uses}
    return "tanh" in operand.earlier and bool(uses & {"saturates", "edge"}) and not operand.is_negative


def _of_a_logarithm(operand: FaultyInput) -> Advice:
    if operand.op == "log1p":
        if operand.text:
            operand.text = f"1 + {operand.text}".replace("+ -", "- ")
        operand.name, operand.value = f"`{operand.text}`" if operand.text else "1 plus its input", None
    if operand.is_negative:
        was = operand.was(operand.value or "negative")
        return Advice(
            f"{was}, which has no logarithm.", _NO_ROUNDING if operand.is_far_below_zero else operand.floored()
        )
    if operand.origin.value != "-inf" and operand.origin.phase != "backward" and operand.op == "log":
        return Advice(f"{operand.call} was not finite.", "Keep what it is given finite and above 0.")
    was = operand.was("0") if operand.value in (None, "0", "-0") else f"{operand.call} took the logarithm of 0"
    if is_of_a_saturated_tanh(operand):
        formula = "`2 * (math.log(2) - u - softplus(-2 * u))`, where `u` is the input of tanh()"
        return Advice(f"{was}, because tanh() had rounded to 1.", f"Write the logarithm as {formula}.")
    for function, stable in (("softmax", "log_softmax"), ("sigmoid", "logsigmoid")):
        if function in operand.earlier:
            return Advice(
                f"{was}, because {function}() had rounded to its bound.", f"Take `{stable}` of the logits instead."
            )
    return Advice(f"{was}, whose logarithm is -inf.", operand.floored())


def _of_a_root(operand: FaultyInput) -> Advice:
    if operand.is_negative:
        edit = "Give it a floor of 0, if only rounding can make it negative. Otherwise mend what computes it."
        was = operand.was(operand.value or "negative")
        return Advice(f"{was}, which has no real root.", _NO_ROUNDING if operand.is_far_below_zero else edit)
    what = "slope" if operand.origin.phase == "backward" else "reciprocal"
    return Advice(f"{operand.was('0')}, where the root's {what} is infinite.", "Put an epsilon inside the root.")


def _of_a_division(operand: FaultyInput) -> Advice:
    origin = operand.origin
    if not operand.text:
        is_in_the_call = origin.expression and (not origin.library or origin.is_inside_torch)
        operand.name = f"A divisor in {operand.call}" if is_in_the_call else "The divisor"
    if "overflow" in origin.detail or operand.value not in (None, "0", "-0"):
        explanation = (
            f"{operand.was(operand.value or 'near 0')}, so the quotient passed what {origin.dtype or 'its type'} holds."
        )
        return Advice(explanation, "Do this step in float32." if origin.dtype == "float16" else operand.floored())
    if origin.phase == "backward":
        return Advice(f"{operand.was('0, or too near it for the gradient')}.", operand.floored())
    shares = next(
        (each for each in operand.quantities if each.occurrences > 1 and "multiply" not in each.through), None
    )
    if origin.value == "nan" and shares and operand.before == {"sum"}:
        return Advice(
            f"`{shares.name}` was all 0, in a row at least, so it could not be normalised. A floor would leave it so.",
            f"Give every row of `{shares.name}` an entry above 0 where it is made, or fall back to equal shares here.",
        )
    if origin.value == "nan":
        return Advice(f"{operand.was('0')}, and so was what it divides.", operand.floored())
    # A tiny floor would turn the infinity into a number that does as much harm.
    edit = "Give it the smallest value that makes sense as a floor, or skip that case."
    return Advice(f"{operand.was('0')}.", edit)


def _of_an_exponential(operand: FaultyInput) -> Advice:
    was = f"{operand.was(operand.value or 'too large')}, so exp() of it overflowed."
    if "subtract" in operand.earlier and "scores" in effects_of(operand.earlier):
        return Advice(
            f"{was} It is a difference of log-probabilities, so that is their ratio.",
            "Check that both are of the same action and observation. If they are, stop the epochs at a KL limit, "
            "and bound the difference.",
        )
    if "sum" in operand.after:
        return Advice(was, "Use `softmax`, `log_softmax` or `logsumexp`, which subtract the largest entry first.")
    return Advice(was, "Bound the exponent.")


def _of_an_optimizer(origin: Origin) -> Advice:
    if origin.dtype == "float16":
        return Advice(
            "The optimizer works in float16, where an `eps` below 6e-8 is 0 and nothing passes 65,504.",
            "Give it float32 weights, and use `torch.autocast` with a `GradScaler` for half precision.",
        )
    return Advice("The optimizer divided by a second moment of 0.", "Give it an `eps` above 0, such as 1e-8.")


def _of_a_statistic(operand: FaultyInput) -> Advice:
    if operand.op in ("mean", "average") or any(0 in each.shape for each in operand.origin.inputs):
        return Advice(f"{operand.was('empty')}, and has no mean.", "Skip this step when it is empty.")
    if operand.op == "corrcoef":
        return Advice(f"{operand.call} got a series with no spread.", "Skip this step when a series is constant.")
    if not any(1 in (each.shape or [1]) for each in operand.origin.inputs):
        return Advice(f"{operand.call} is not defined for the inputs that it got.", "Check their size and their range.")
    option = "ddof" if operand.origin.op.startswith("numpy.") else "correction"
    return Advice(
        f"{operand.name} had a single element, whose unbiased variance is 0 / 0.",
        f"Pass `{option}=0`, or skip the normalisation for fewer than two elements.",
    )


def _of_a_mask(operand: FaultyInput) -> Advice:
    mask = operand.origin.mask
    written = f" that {mask.file}:{mask.line} wrote" if mask else ""
    if operand.op in ("_softmax", "_log_softmax", "_safe_softmax", "logsumexp"):
        return Advice(
            f"{operand.call} got a row that held nothing but the infinity{written}.",
            "Leave at least one entry of every row unmasked, or skip such rows.",
        )
    return Advice(
        f"{operand.call} met the infinity{written} with 0 or with another infinity.",
        "Set the masked entries to 0 before this operation, as with `masked_fill(mask, 0)`.",
    )
