"""What one statement reads, writes and calls, and what it does with each value, worked out from its source."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import cached_property, reduce

from nanbench.evidence.operations import family_of, operation_named, position_among
from nanbench.probe.source.expressions import OPERATORS, called_name, is_constant, is_in_place
from nanbench.probe.source.plan import Callee, Plan, plan_of

GROWS = frozenset({"append", "extend", "insert"})
EXITS = frozenset({"exit", "_exit", "quit"})
_CAN_OVERFLOW = ("divide", "multiply", "power", "subtract")
_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)
_DEALS_WITH_NAN = re.compile(r"^nan|(^|_)((is|has)?nans?|is_?finite)(_|$)")
_TO_AN_INTEGER = re.compile(r"(astype\(|\.to\(|dtype=)'?(\w+\.)?(u?int\d*|long)\b|\.int\(\)")


class Statement:
    """One statement, without any block under it. Each fact is worked out when it is first asked for.

    Statements that are joined by semicolons count as one, since Python reports only that their line has begun.
    """

    def __init__(self, node: ast.stmt, conditions: tuple[ast.expr, ...], earlier: tuple[ast.stmt, ...] = ()) -> None:
        self.node, self.parts = node, (*earlier, node)
        self.line = self.parts[0].lineno
        self.conditions = (*conditions, negated(node.test)) if isinstance(node, ast.Assert) else conditions
        """What was true if it ran, by the `if` that leads here. For an assertion, also what is true if it fails."""
        self.expressions = [each for part in self.parts for each in _expressions_of(part)]
        self.last_line = max([node.lineno, *(part.end_lineno or 0 for part in self.expressions)])
        self._callees: dict[ast.Call, Callee] | None = None
        self._plan: Plan | None = None

    def resolve(self, callee_of: Callable[[ast.Call], Callee]) -> None:
        """Learn what each call really calls, when the statement is first seen to run."""
        if self._callees is None:
            self._callees, self._plan = {call: callee_of(call) for call in self._calls}, None

    def callee(self, call: ast.Call) -> Callee:
        """Returns what the call really calls. Until the statement has been seen to run, its spelling has to do."""
        return (self._callees or {}).get(call) or Callee(called_name(call), isinstance(call.func, ast.Attribute))

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return [node for expression in self.expressions for node in ast.walk(expression)]

    @cached_property
    def _calls(self) -> list[ast.Call]:
        return [node for node in self._nodes if isinstance(node, ast.Call)]

    @cached_property
    def calls(self) -> frozenset[str]:
        return frozenset(map(called_name, self._calls))

    @cached_property
    def reads(self) -> list[ast.expr]:
        """Every reference that the statement loads, whether or not it uses the value as a number."""
        reads = [reference for part in self.expressions for reference in references(part)]
        return [*reads, *(part.target for part in self.parts if isinstance(part, ast.AugAssign))]

    @cached_property
    def writes(self) -> list[ast.expr]:
        stored = [node for node in self._nodes if isinstance(node, _REFERENCES) and isinstance(node.ctx, ast.Store)]
        return [*stored, *(keyword.value for call in self._calls for keyword in call.keywords if keyword.arg == "out")]

    @cached_property
    def receivers(self) -> list[ast.expr]:
        """The objects that have a method called on them, and so may keep its arguments."""
        return [call.func.value for call in self._calls if isinstance(call.func, ast.Attribute)]

    @cached_property
    def updated(self) -> list[ast.expr]:
        """The references that the statement computes a new value for from the old one."""
        read = set(map(ast.unparse, self.reads))
        methods = (call.func for call in self._calls if isinstance(call.func, ast.Attribute))
        in_place = [method.value for method in methods if is_in_place(method.attr)]
        return [*(target for target in self.writes if ast.unparse(target) in read), *in_place]

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            plans = (plan_of(part, _expressions_of(part), self.conditions, self.callee) for part in self.parts)
            self._plan = reduce(Plan.followed_by, plans)
        return self._plan

    @property
    def _operators(self) -> list[str]:
        nodes = (node for node in (*self.parts, *self._nodes) if isinstance(node, (ast.BinOp, ast.AugAssign)))
        return [OPERATORS[type(node.op)] for node in nodes if type(node.op) in OPERATORS]

    @property
    def operations(self) -> frozenset[str]:
        """The names, in the table of operations, of the statement's calls and operators."""
        return frozenset([*(self.callee(call).operation for call in self._calls), *self._operators])

    @property
    def divisors(self) -> list[ast.expr]:
        """The references and the calls whose values the statement divides by."""
        return self.plan.divisors

    @cached_property
    def sends(self) -> bool:
        """Whether the statement hands data to another process or to a file."""
        return any("sent" in operation_named(name).first for name in self.calls)

    @cached_property
    def cleans(self) -> bool:
        """Whether the statement finds NaN, replaces it or passes over it."""
        return any(map(_DEALS_WITH_NAN.search, self.calls))

    @property
    def is_a_return(self) -> bool:
        return isinstance(self.node, ast.Return)

    @cached_property
    def stops(self) -> bool:
        """Whether the statement raises, asserts or exits."""
        return isinstance(self.node, (ast.Raise, ast.Assert)) or bool(self.calls & EXITS)

    @cached_property
    def has_constant(self) -> bool:
        """Whether the statement spells out an infinity or a NaN."""
        return any(map(is_constant, self._nodes))

    @property
    def arithmetic(self) -> str | None:
        """The name of an operation in the statement that could make an infinity or a NaN."""
        names = sorted(self.callee(call).operation for call in self._calls)
        called = [name for name in names if (each := operation_named(name)).fault or each.is_arithmetic]
        return next(iter([*called, *(name for name in self._operators if name in _CAN_OVERFLOW)]), None)

    def operand_of(self, node: ast.AST, op: str) -> ast.expr | None:
        """Returns the operand that `op` can fail on, unless the node is a call that only uses `op` inside it."""
        operands: list[ast.expr] = []
        if isinstance(node, ast.AugAssign):
            operands = [node.target, node.value]
        elif isinstance(node, ast.BinOp):
            operands = [node.left, node.right]
        elif isinstance(node, ast.Call) and position_among([self.callee(node).operation], op) is not None:
            operands = self.callee(node).operands_in(node)
        operation = operation_named(op)
        # torch divides a number by a tensor by way of its reciprocal.
        takes_two = operation.divisor != 0 or not isinstance(node, ast.Call)
        is_last = takes_two and (operation.fault == "division" or family_of(op).startswith("xlog"))
        operand = operands[-1 if is_last else 0] if operands else None
        return None if isinstance(operand, ast.Starred) else operand

    @cached_property
    def is_cast(self) -> bool:
        """Whether the statement turns floats into integers with no complaint about NaN."""
        if any(operation_named(name).gives_integers for name in self.calls):
            return True
        may_convert = not self.calls.isdisjoint({"astype", "int", "to", "tensor", "as_tensor", "array", "asarray"})
        return may_convert and any(_TO_AN_INTEGER.search(ast.unparse(each)) for each in self.expressions)


def negated(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    return ast.UnaryOp(ast.Not(), test)


def _expressions_of(node: ast.stmt) -> list[ast.expr]:
    """Returns the expressions of a statement, without those of any block under it."""
    if isinstance(node, ast.With):
        return [item.context_expr for item in node.items]
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return []
    skipped = getattr(node, "annotation", None)
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr) and child is not skipped]


def references(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the outermost names, attributes and subscripts that an expression loads."""
    if is_constant(node):
        return
    if isinstance(node, _REFERENCES):
        if not isinstance(node.ctx, ast.Load):
            return
        root: ast.expr = node
        while isinstance(root, (ast.Attribute, ast.Subscript)):
            root = root.value
        if isinstance(root, ast.Name):
            yield node
            return
    for child in ast.iter_child_nodes(node):
        is_method = isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Attribute)
        yield from references(child.value if is_method else child)  # type: ignore[attr-defined]
