"""Edits that bound a value which has drifted, on the line where it is made or read."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.kinds import is_a_coefficient, sets_a_scale
from nanbench.analysis.causes.leads.lead import Lead, Part
from nanbench.analysis.causes.leads.learned import is_learned
from nanbench.edits.numbers import float_literal, floor_for, literal, power_of_ten
from nanbench.edits.proposal import Project, Proposal
from nanbench.edits.python_draft import Library, PythonDraft
from nanbench.evidence.flow import Magnitude, Quantity
from nanbench.evidence.operations import effects_of

Proposals = Iterator[Proposal | None]
_USUAL_LOG_SCALE = (-5, 2)
_HIGHEST_LOGIT, _MOST_FOR_A_TANH = 10, 2
_ROOM_TO_GROW, _ROOM_FOR_A_RATE = 100, 10
_LEAVES_TORCH = {"numpy", "tolist", "item"}


def bounds_for(found: Slice, lead: Lead, project: Project) -> Proposals:
    template = _TEMPLATES.get(lead.part)
    if template and lead.subject and lead.subject.early and not lead.constant:
        yield from template(Drifted(found, lead, project, lead.subject))


@dataclass(frozen=True)
class Drifted:
    """A value that has drifted, and the ways to bound it."""

    found: Slice
    lead: Lead
    project: Project
    quantity: Quantity

    @property
    def normal(self) -> Magnitude:
        """What the value was before it drifted, or else 1."""
        return self.quantity.normal() or Magnitude(1.0, 1.0, "float32", 1)

    @property
    def is_falling(self) -> bool:
        return any(each.is_falling for each in self.lead.path if each.quantity is self.quantity)

    @property
    def library(self) -> Library | None:
        """Whose type the value has, or None if it may be either a tensor or an array."""
        quantity = self.quantity
        if quantity.kind == "number":
            return "python"
        is_of_a_module = is_learned(self.found.flow, quantity) and _LEAVES_TORCH.isdisjoint(quantity.line.operations)
        return "torch" if quantity.has_gradient or is_of_a_module else None

    def clamp(self, low: float | None = None, high: float | None = None) -> Proposal | None:
        spell = float_literal if self.library == "python" else literal  # max() of a float and an int could give the int
        lowest, highest = ("" if each is None else spell(each) for each in (low, high))
        if lowest and highest:
            verb, where = "clamp", f"within [{lowest}, {highest}]"
        else:
            verb, where = ("floor", f"at or above {lowest}") if lowest else ("cap", f"at or below {highest}")
        summary = f"Keep `{self.quantity.name}` {where}"
        return self._wrap(verb, summary, lambda draft, node: draft.clamped(node, self.library, lowest, highest))

    def tanh(self, bound: float) -> Proposal | None:
        size = literal(bound)

        def code(draft: PythonDraft, node: ast.expr) -> str:
            return f"{draft.atom(node)}.tanh()" if bound == 1 else f"{size} * ({draft.atom(node)} / {size}).tanh()"

        return self._wrap("tanh", f"Keep `{self.quantity.name}` within [-{size}, {size}], with tanh", code)

    def softplus(self) -> Proposal | None:
        def code(draft: PythonDraft, node: ast.expr) -> str:
            return f"{draft.module('torch.nn.functional')}.softplus({draft.code(node)})"

        return self._wrap("softplus", f"Put `{self.quantity.name}` through softplus, which is always positive", code)

    def _wrap(self, verb: str, summary: str, code: Callable[[PythonDraft, ast.expr], str]) -> Proposal | None:
        """Returns the edit after which later statements see `code` of the value in its place."""
        quantity, draft = self.quantity, self.project.python_of(self.quantity.line)
        if not (draft and quantity.kind in ("value", "number", "parameter", "network")):
            return None
        nodes = draft.spelled(quantity.line.excerpt.line, quantity.name)
        stored = [each for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store)]
        if quantity.role == "write" and stored:
            statement = draft.enclosing(stored[0], (ast.stmt,))
            if quantity.kind == "parameter" or not isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
                return None
            is_short = statement.lineno == statement.end_lineno
            if isinstance(statement, ast.Assign) and statement.targets == stored and is_short:
                draft.replace(statement.value, code(draft, statement.value))
            else:
                draft.add_statement(stored[0], f"{draft.code(stored[0])} = {code(draft, stored[0])}")
        else:
            nodes += [each for line in self._other_readers() for each in draft.spelled(line, quantity.name)]
            for each in nodes:
                if not isinstance(getattr(each, "ctx", None), ast.Store):
                    draft.replace(each, code(draft, each))
        return Proposal("bound", f"{verb}_{next(iter(quantity.keys), '')}", summary, draft)

    def _other_readers(self) -> list[int]:
        """Returns the file's other lines that compute with the same parameter, as a written-out density does."""
        own = self.quantity
        return [
            each.line.excerpt.line
            for each in self.found.flow.quantities
            if (each.name, each.role, each.kind) == (own.name, "read", own.kind) and own.kind == "parameter"
            if each.line is not own.line and each.line.excerpt.file == own.line.excerpt.file
            if (each.uses - {"detached", "sent"} or "adds" in each.line.effects) and not each.is_of_the_set_up
        ]


def _of_an_exponent(value: Drifted) -> Proposals:
    lead, subject = value.lead, value.quantity
    exponent = next(each.quantity for each in lead.path if each.is_exponent)
    is_all_of_it = exponent.late and subject.late and exponent.late.size >= subject.late.size
    if not (is_all_of_it and subject.line.is_users):
        value = replace(value, quantity=exponent)
    if sets_a_scale(value.found, lead) and "softmax" not in exponent.through:
        (low, high), normal = _USUAL_LOG_SCALE, value.normal
        yield value.clamp(min(low, math.floor(normal.low) - 1), max(high, math.ceil(normal.high)))
    elif value.library == "torch" and value.normal.peak < _HIGHEST_LOGIT:
        yield value.tanh(_HIGHEST_LOGIT)


def _of_a_sign(value: Drifted) -> Proposals:
    if value.library == "torch":
        yield value.softplus()
    # softplus would also change where a parameter starts.
    if value.quantity.kind in ("parameter", "number") and value.normal.low > 0:
        yield value.clamp(low=floor_for(value.normal.low))


def _of_feedback(value: Drifted) -> Proposals:
    if "packs" in value.lead.line.effects:  # the other values beside it are not to be bounded
        return
    peak = value.normal.peak
    bound = 1 if peak <= _MOST_FOR_A_TANH else power_of_ten(peak, math.ceil)
    is_a_tensor = all(_LEAVES_TORCH.isdisjoint(each.quantity.line.operations) for each in value.lead.path)
    yield value.tanh(bound) if is_a_tensor else value.clamp(-10 * bound, 10 * bound)


def _of_a_divisor(value: Drifted) -> Proposals:
    if (late := value.quantity.late) and late.high > _ROOM_TO_GROW * late.low:
        yield value.clamp(low=floor_for(late.high))


def _of_a_state(value: Drifted) -> Proposals:
    """Bounds a schedule or a running figure. Any other state that feeds itself has a wrong sign or factor."""
    part, normal = value.lead.part, value.normal
    keys = value.quantity.keys[:1]
    is_set_to_zero = any(each.value == 0 and each.lookup in keys for each in value.found.flow.definitions)
    if normal.low <= 0 or (part == "beginning" and is_set_to_zero):  # that is no decay, and a floor would hide it
        return
    if value.is_falling and (part == "state" or value.quantity.kind == "number"):
        yield value.clamp(low=floor_for(normal.low))
    elif part == "rate":
        yield value.clamp(high=power_of_ten(_ROOM_FOR_A_RATE * (value.quantity.early or normal).high))
    elif part == "state" and is_a_coefficient(value.found, value.lead) and not _is_a_sum(value):
        yield value.clamp(high=power_of_ten(_ROOM_TO_GROW * normal.high))


def _is_a_sum(value: Drifted) -> bool:
    """Whether something is added to the old value, as to a return. That grows without end only by a wrong factor."""
    reads = value.found.flow.inputs_at(*value.lead.line.place)
    return any(each.name == value.quantity.name and "adds" in effects_of(each.through) for each in reads)


_TEMPLATES: dict[Part, Callable[[Drifted], Proposals]] = {
    "exponent": _of_an_exponent,
    "sign": _of_a_sign,
    "handing_back": _of_feedback,
    "divisor": _of_a_divisor,
    "state": _of_a_state,
    "beginning": _of_a_state,
    "rate": _of_a_state,
}
