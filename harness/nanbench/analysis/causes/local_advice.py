"""The explanation and the edit for a fault that lies in one operation."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from nanbench.analysis.causes.operations import LostMargin, operand_of
from nanbench.evidence.flow import FORMATS
from nanbench.evidence.operations import Fault, family_of
from nanbench.evidence.origin import Origin

_BOUNDED = re.compile(r"\b(clamp|clip|clamp_min|maximum|max)_?\((?!\))")


class Advice(NamedTuple):
    explanation: str
    edit: str


def of_a_lost_margin(margin: LostMargin) -> Advice:
    return Advice(
        f"`{margin.text}` is {margin.becomes} in {margin.dtype}, so it guards nothing.",
        f"Do this step in {'float64' if margin.dtype == 'float32' else 'float32, by calling `.float()` on its input'}, "
        f"or make the margin at least `{margin.safe}`.",
    )


def of_an_operation(origin: Origin, fault: Fault | None, upstream: str = "") -> Advice:
    """`upstream` is the code of the lines that the operand came from."""
    operand = _FaultyInput(origin)
    if origin.phase == "optimizer" and origin.library and fault in ("low_precision", "division"):
        return _of_an_optimizer(origin)
    if fault in ("logarithm", "root", "division") and operand.text:
        advice = {"logarithm": _of_a_logarithm, "root": _of_a_root, "division": _of_a_division}[fault](
            operand, upstream
        )
        if origin.phase == "backward" and "where(" in origin.bare_code:
            return Advice(f"{advice.explanation} where() hides the result, but not its gradient.", advice.edit)
        return advice
    if fault == "logarithm":
        return Advice(
            f"{operand.call} took the logarithm of {'0' if origin.value != 'nan' else 'a number at or below 0'}.",
            "Keep what it is given strictly inside its support. For an action in [0, 1], use `.clamp(1e-6, 1 - 1e-6)`.",
        )
    if fault == "root" and operand.is_negative:
        return Advice(
            f"{operand.call} took the root of a negative number.", "Keep what it is given from going below 0."
        )
    if fault == "root":
        return Advice(f"{operand.call} met 0, where a root's slope is infinite.", "Put an epsilon inside the root.")
    if fault == "division":
        return Advice(f"{operand.call} divided by 0.", "Give it an epsilon, or leave out the rows that cause the 0.")
    if fault == "variance":
        return _of_a_statistic(origin, operand)
    if fault == "mask":
        return _of_a_mask(origin, operand)
    if fault == "domain":
        verb = "Tighten its bounds to" if operand.is_bounded else "Clamp it to"
        is_unit = family_of(origin.op).removeprefix("arc").removeprefix("a") in ("cos", "sin", "tanh", "erfinv")
        return Advice(
            f"{operand.was(operand.value or 'too far from 0')}, at or past the edge of {family_of(origin.op)}().",
            f"{verb} [-1 + 1e-6, 1 - 1e-6]."
            if is_unit
            else f"Keep {operand.name} strictly inside that function's domain.",
        )
    if fault == "exponential" and operand.text:
        is_softmax = "sum(" in origin.bare_code or "sum(" in upstream
        return Advice(
            f"{operand.was(operand.value or 'too large')}, so exp() of it overflowed.",
            "Use `softmax`, `log_softmax` or `logsumexp`, which subtract the largest entry first."
            if is_softmax
            else f"Bound the exponent, as in `{operand.method('clamp(max=20)', 'np.minimum({}, 20)')}`.",
        )
    if fault == "low_precision":
        return Advice(
            f"{operand.call} passed {FORMATS['float16'].largest:,.0f}, the most that float16 holds.",
            "Do this step in float32, by calling `.float()` on its input.",
        )
    if fault in ("overflow", "exponential"):
        return Advice(
            f"{operand.call} passed what {origin.dtype or 'its type'} holds. No earlier line was seen to cause that.",
            "Bound or rescale its inputs where they are made. A wider type would only put the failure off.",
        )
    return Advice(f"{operand.call} is not defined for the inputs that it got.", "Keep them inside what it can take.")


class _FaultyInput:
    """What went into the operation, in the user's words where they are known."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.text = origin, operand_of(origin)
        self.name = f"`{self.text}`" if self.text else "Its input"
        self.call = f"`{origin.expression}`" if origin.expression else f"{family_of(origin.op)}()"
        self.is_torch = not origin.op.startswith(("numpy.", "python."))
        self.is_bounded = bool(_BOUNDED.search(self.text))
        first = next((each for each in origin.inputs if self.is_torch or each.name == self.text), None)
        is_single = first and first.value and "," not in first.value and origin.phase != "backward"
        self.value = first.value if first and is_single else None

    def was(self, value: str) -> str:
        return f"{self.name} was {value}"

    def method(self, in_torch: str, in_numpy: str) -> str:
        if not self.is_torch:
            return in_numpy.format(self.text)
        return ast.unparse(ast.Attribute(ast.parse(self.text, mode="eval").body, in_torch, ast.Load()))

    def floored(self, floor: str, remark: str = "") -> str:
        if self.is_bounded:
            return f"Its lower bound lets that through, so raise the bound to {floor}{remark}."
        floored = self.method(f"clamp_min({floor})", f"np.maximum({{}}, {floor})")
        return (
            f"Take log() of `{floored}`{remark}."
            if family_of(self.origin.op) == "log1p"
            else f"Replace {self.name} with `{floored}`{remark}."
        )

    @property
    def floor(self) -> str:
        return "1e-4" if self.origin.dtype == "float16" else "1e-8"

    @property
    def is_negative(self) -> bool:
        return self.origin.value == "nan" and self.origin.phase != "backward"


def _of_a_logarithm(operand: _FaultyInput, upstream: str) -> Advice:
    if family_of(operand.origin.op) == "log1p":
        operand.text, operand.value = f"1 + {operand.text}".replace("+ -", "- "), None
        operand.name = f"`{operand.text}`"
    if operand.is_negative:
        return Advice(
            f"{operand.was(operand.value or 'negative')}, which has no logarithm.", operand.floored(operand.floor)
        )
    was, code = operand.was("0"), f"{operand.text} {upstream}"
    if operand.text.startswith("1") and "tanh" in code:
        formula = "`2 * (math.log(2) - u - softplus(-2 * u))`, where `u` is the input of tanh()"
        return Advice(f"{was}, because tanh() had rounded to 1.", f"Write the logarithm as {formula}.")
    for function, stable in (("softmax", "log_softmax"), ("sigmoid", "logsigmoid")):
        if f"{function}(" in code:
            return Advice(
                f"{was}, because {function}() had rounded to its bound.", f"Take `{stable}` of the logits instead."
            )
    return Advice(f"{was}, whose logarithm is -inf.", operand.floored(operand.floor))


def _of_a_root(operand: _FaultyInput, upstream: str) -> Advice:
    if operand.is_negative:
        edit = operand.floored("0", ", if only rounding can make it negative. Otherwise mend what computes it")
        return Advice(f"{operand.was(operand.value or 'negative')}, which has no real root.", edit)
    what = "slope" if operand.origin.phase == "backward" else "reciprocal"
    return Advice(
        f"{operand.was('0')}, where the root's {what} is infinite.",
        f"Put an epsilon inside the root: replace {operand.name} with `{operand.text} + {operand.floor}`.",
    )


def _of_a_division(operand: _FaultyInput, upstream: str) -> Advice:
    origin = operand.origin
    divisor = next((each.value for each in origin.inputs if each.name == "other" and origin.phase != "backward"), None)
    if "overflow" in origin.detail or divisor not in (None, "0", "-0"):
        return Advice(
            f"{operand.was(divisor or 'too near 0')}, so the quotient was not finite.", operand.floored(operand.floor)
        )
    if origin.phase == "backward":
        return Advice(f"{operand.was('0')}.", operand.floored(operand.floor))
    name = origin.expression.partition(" /")[0]
    if origin.value == "nan" and re.match(
        rf"{re.escape(name)}\.sum\(|(\w+\.)?sum\({re.escape(name)}[,)]", operand.text
    ):
        return Advice(
            f"`{name}` was all 0, in a row at least, so it could not be normalised. A floor would leave it so.",
            f"Give every row of `{name}` an entry above 0 where it is made, or fall back to equal shares here.",
        )
    if origin.value == "nan":
        return Advice(f"{operand.was('0')}, and so was what it divides.", operand.floored(operand.floor))
    # A tiny floor would turn the infinity into a number that does as much harm.
    edit = operand.floored("least", ", where `least` is the smallest value that makes sense, or skip that case")
    return Advice(f"{operand.was('0')}.", edit)


def _of_an_optimizer(origin: Origin) -> Advice:
    if origin.dtype == "float16":
        return Advice(
            "The optimizer works in float16, where an `eps` below 6e-8 is 0 and nothing passes 65,504.",
            "Give it float32 weights, and use `torch.autocast` with a `GradScaler` for half precision.",
        )
    return Advice("The optimizer divided by a second moment of 0.", "Give it an `eps` above 0, such as 1e-8.")


def _of_a_statistic(origin: Origin, operand: _FaultyInput) -> Advice:
    if family_of(origin.op) in ("mean", "average") or any(0 in each.shape for each in origin.inputs):
        return Advice(f"{operand.was('empty')}, and has no mean.", f"Skip this step when {operand.name} is empty.")
    return Advice(
        f"{operand.name} had a single element, whose unbiased variance is 0 / 0.",
        "Pass `correction=0`, or skip the normalisation for fewer than two elements.",
    )


def _of_a_mask(origin: Origin, operand: _FaultyInput) -> Advice:
    written = f" that {origin.mask.file}:{origin.mask.line} wrote" if origin.mask else ""
    if family_of(origin.op) in ("_softmax", "_log_softmax", "_safe_softmax", "logsumexp"):
        return Advice(
            f"{operand.call} got a row that held nothing but the infinity{written}.",
            "Leave at least one entry of every row unmasked, or mask with `torch.finfo(dtype).min`.",
        )
    return Advice(
        f"{operand.call} met the infinity{written} with 0 or with another infinity.",
        "Set the masked entries to 0 before this operation, as with `masked_fill(mask, 0)`.",
    )
