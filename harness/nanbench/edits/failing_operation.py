"""Finding the failing operation in the user's source, with what is known of its operand."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from nanbench.analysis.causes.backward_slice import Slice
from nanbench.analysis.causes.leads.constants import narrowest_type
from nanbench.analysis.causes.operation_advice import FaultyInput
from nanbench.edits.proposal import Project
from nanbench.edits.python_draft import Library, PythonDraft, is_spelled
from nanbench.evidence.flow import Line, Quantity
from nanbench.evidence.operations import family_of, operation_named, position_among
from nanbench.evidence.origin import Origin
from nanbench.probe.source.expressions import OPERATORS, number_in

_OF_ONE_NUMBER = ("len", "int", "float", "item")
_OF_THE_SAME_TYPE = ("max", "min", "abs", "sum", "neg", *OPERATORS.values())


@dataclass
class FailingOperation:
    """One place in a statement where the operation that made the first non-finite value is spelled out."""

    found: Slice
    origin: Origin
    draft: PythonDraft
    node: ast.Call | ast.BinOp | ast.AugAssign
    operand: ast.expr

    @classmethod
    def at(cls, found: Slice, line: Line, project: Project) -> list[FailingOperation]:
        """Returns each place in the line's statement, all in one new draft. There are none if that is in doubt."""
        origin, number = found.origin, line.excerpt.line
        draft = project.python_of(line)
        if not (origin and draft and origin.cause == "computed" and (statement := draft.statement_at(number))):
            return []
        op, places = _as_called(origin), []
        for node in (*statement.parts, *draft.nodes_at(number)):
            if not isinstance(node, (ast.Call, ast.BinOp, ast.AugAssign)):
                continue
            name = draft.application(node).name if isinstance(node, ast.Call) else OPERATORS.get(type(node.op), "")
            is_named = position_among([name], op) is not None or (name, op) == ("divide", "reciprocal")
            if is_named and (not origin.expression or is_spelled(node, origin.expression)):
                given = node.args[::-1] if isinstance(node, ast.Call) else []
                # The run saw what was really called, where an alias can make a function look like a method.
                seen = (each for each in given if op == "log_prob" or is_spelled(each, origin.operand))
                if operand := next(seen, None) or statement.operand_of(node, op):
                    places.append(cls(found, origin, draft, node, operand))
        return places + places[0]._mirrors() if len({ast.unparse(each.node) for each in places}) == 1 else []

    def _mirrors(self) -> list[FailingOperation]:
        """Returns the statement's other logarithms of the same variables, as log(1 - p) is beside log(p)."""
        name, variables = self.draft.application(self.node).name, _variables_in(self.operand)
        if self.found.fault != "logarithm" or name == "log_prob":
            return []
        calls = (each for each in self.draft.nodes_at(self.node.lineno) if isinstance(each, ast.Call))
        return [
            replace(self, node=call, operand=taken.operands[0])
            for call in calls
            if (taken := self.draft.application(call)).name == name and len(taken.operands) == 1
            if _variables_in(taken.operands[0]) == variables and ast.unparse(call) != ast.unparse(self.node)
        ]

    @property
    def op(self) -> str:
        return family_of(self.origin.op)

    @property
    def dtype(self) -> str:
        return narrowest_type(self.origin)

    @property
    def quoted(self) -> str:
        return f"`{ast.unparse(self.operand)}`"

    @property
    def library(self) -> Library:
        """Whose type the operand has. torch and numpy also divide by plain numbers."""
        if self.origin.op.startswith("python."):
            return "python"
        own: Library = "numpy" if self.origin.op.startswith("numpy.") else "torch"
        if own == "torch" and not isinstance(self.node, (ast.BinOp, ast.AugAssign)) and self.found.fault != "division":
            return own
        is_given_as_a_number = any((each.name, each.dtype) == ("other", "number") for each in self.origin.inputs)
        return "python" if is_given_as_a_number or self._is_a_number(self.operand) else own

    @property
    def is_whole(self) -> bool:
        """Whether the operand is a count, which a floor of 1 changes only where it is 0."""
        return self._is_whole(self.operand)

    @property
    def extremes(self) -> tuple[float, float] | None:
        """The operand's lowest and highest finite element at the failure, or else when it was last measured."""
        if element := FaultyInput(self.found).element:
            if element.low and element.high:
                return float(element.low), float(element.high)
            if element.value and element.dtype == "number":
                return float(element.value), float(element.value)
        late = quantity.late if (quantity := self.quantity(self.operand)) else None
        return (late.low, late.high) if late else None

    def quantity(self, node: ast.expr) -> Quantity | None:
        measured = self.found.flow.at(self.origin.file, node.lineno)
        return next((each for each in measured if each.role != "write" and is_spelled(node, each.name)), None)

    def _is_a_number(self, node: ast.expr) -> bool:
        if quantity := self.quantity(node):
            is_an_int = quantity.late is not None and quantity.late.dtype == "int"
            return quantity.kind == "number" or is_an_int
        name, operands = self.draft.application(node)
        if name in _OF_ONE_NUMBER and not (isinstance(node, ast.Call) and _is_a_cast(node)):
            return True
        return number_in(node) is not None or (name in _OF_THE_SAME_TYPE and all(map(self._is_a_number, operands)))

    def _is_whole(self, node: ast.expr) -> bool:
        if quantity := self.quantity(node):
            return quantity.kind in ("whole", "mask")
        name, operands = self.draft.application(node)
        if name in ("len", "count_nonzero") or isinstance(node, ast.Compare):
            return True
        return name in ("sum", "float", "item") and bool(operands) and self._is_whole(operands[0])


def _as_called(origin: Origin) -> str:
    """Returns the name of what the user called. A distribution's own logarithm fails on the value that it scores."""
    is_scoring = origin.is_inside_torch and any(each.endswith(" in log_prob") for each in origin.stack)
    return "log_prob" if is_scoring and operation_named(origin.op).domain else family_of(origin.op)


def _variables_in(node: ast.expr) -> set[str]:
    return {ast.unparse(each) for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute))}


def _is_a_cast(call: ast.Call) -> bool:
    """Whether a call is a tensor's `float()` or `int()`, which gives a tensor."""
    return isinstance(call.func, ast.Attribute) and call.func.attr != "item"
