"""What one statement reads, writes and calls, and what it does with each value, worked out from its source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from nanbench.evidence.operations import Uses, called_name, operation_named, receiver_in
from nanbench.evidence.text import clipped

GROWS = frozenset({"append", "extend", "insert"})
EXITS = frozenset({"exit", "_exit", "quit"})
_STORES = GROWS | {"add", "push", "store", "appendleft"}
_CONSTANT_NAMES = frozenset({"inf", "infinity", "nan", "ninf", "pinf"})
_NOT_VALUES = frozenset({"shape", "dtype", "device", "ndim"})
_OPERATOR_NAMES = {ast.Div: "divide", ast.Mult: "multiply", ast.Pow: "power", ast.Sub: "subtract"}
_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)
_NONE: Uses = frozenset()
_POLES: Uses = frozenset({"divisor", "logarithm"})
_LIMITS: Uses = _POLES | {"exponent", "edge", "saturates"}
_LONGEST_NAME = 60
_TO_AN_INTEGER = re.compile(r"(astype\(|\.to\(|dtype=)[\w.']*(int|long)|\.int\(\)")


class Statement:
    """One statement, without any block under it. Each fact is worked out when it is first asked for."""

    def __init__(self, node: ast.stmt, conditions: tuple[ast.expr, ...]) -> None:
        self.node, self.line = node, node.lineno
        self.conditions = (*conditions, negated(node.test)) if isinstance(node, ast.Assert) else conditions
        """What was true if it ran, by the `if` that leads here. For an assertion, also what is true if it fails."""
        self.expressions = _expressions_of(node)
        self.last_line = max([node.lineno, *(part.end_lineno or 0 for part in self.expressions)])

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
        return [*reads, self.node.target] if isinstance(self.node, ast.AugAssign) else reads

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
        in_place = [method.value for method in methods if _is_in_place(method.attr)]
        return [*(target for target in self.writes if ast.unparse(target) in read), *in_place]

    @cached_property
    def plan(self) -> Plan:
        return _plan_of(self)

    @cached_property
    def divisors(self) -> list[ast.expr]:
        """The references and the calls whose values the statement divides by."""
        return [each.node for each in (*self.plan.reads, *self.plan.calls) if "divisor" in each.uses]

    @cached_property
    def sends(self) -> bool:
        """Whether the statement hands data to another process or to a file."""
        return any("sent" in operation_named(name).first for name in self.calls)

    @cached_property
    def stops(self) -> bool:
        """Whether the statement raises, asserts or exits."""
        return isinstance(self.node, (ast.Raise, ast.Assert)) or bool(self.calls & EXITS)

    @cached_property
    def has_constant(self) -> bool:
        """Whether the statement spells out an infinity or a NaN."""
        return any(map(is_constant, self._nodes))

    @cached_property
    def arithmetic(self) -> str | None:
        """The name of an operation in the statement that could make an infinity or a NaN."""
        called = [name for name in sorted(self.calls) if (each := operation_named(name)).fault or each.is_arithmetic]
        operators = (
            type(node.op) for node in (self.node, *self._nodes) if isinstance(node, (ast.BinOp, ast.AugAssign))
        )
        return next(iter([*called, *filter(None, map(_OPERATOR_NAMES.get, operators))]), None)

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


def _is_in_place(method: str) -> bool:
    return method.endswith("_") and not method.endswith("__")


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


def is_an_ordering(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE))


def is_constant(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr.lower() in _CONSTANT_NAMES and isinstance(node.value, ast.Name)
    if isinstance(node, ast.Name):
        return node.id in ("inf", "nan")
    if isinstance(node, ast.Call) and called_name(node) == "float" and node.args:
        text = getattr(node.args[0], "value", None)
        return isinstance(text, str) and text.lower().lstrip("+-") in _CONSTANT_NAMES
    return False


@dataclass(eq=False)
class Term:
    """A reference or a call whose value a statement may use."""

    node: ast.expr
    name: str
    uses: Uses
    inside: tuple[Term, ...]
    """The calls that take it as an argument, the innermost last."""
    element: int | None
    """The position in the tuple that the statement assigns or returns."""


@dataclass(eq=False)
class Target:
    """Something that a statement gives a value to."""

    node: ast.expr
    name: str
    is_partial: bool
    """Whether the rest of what the target holds stays as it is."""
    element: int | None = None


@dataclass
class Plan:
    """What to measure when a statement runs."""

    reads: list[Term] = field(default_factory=list)
    calls: list[Term] = field(default_factory=list)
    """The calls, in the order that they return."""
    targets: list[Target] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)
    """The text of each value that the statement returns or yields."""


def _plan_of(statement: Statement) -> Plan:
    plan, node = Plan(), statement.node
    value = getattr(node, "value", None)
    if isinstance(value, ast.Yield):
        value = value.value
    for expression in statement.expressions:
        if expression in getattr(node, "targets", [getattr(node, "target", None)]):
            elements = expression.elts if isinstance(expression, (ast.Tuple, ast.List)) else None
            for index, target in enumerate(elements or [expression]):
                is_partial = isinstance(target, ast.Subscript)
                plan.targets.append(Target(target, text_of(target), is_partial, index if elements else None))
        elif isinstance(value, ast.Tuple) and expression is getattr(node, "value", None):
            for index, element in enumerate(value.elts):
                _visit(plan, element, _NONE, (), index)
        else:
            is_divisor = isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Div)
            _visit(plan, expression, frozenset({"divisor"}) if is_divisor else _NONE, (), None)
    if isinstance(node, ast.AugAssign):
        plan.reads.append(Term(node.target, text_of(node.target), _NONE, (), None))
    if isinstance(node, ast.Expr) and isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
        _add_changed_receiver(plan, value.func)
    if value is not None and (isinstance(node, ast.Return) or value is not getattr(node, "value", None)):
        plan.returned = list(map(text_of, value.elts if isinstance(value, ast.Tuple) else [value]))
    return plan


def text_of(node: ast.expr) -> str:
    text = node.id if isinstance(node, ast.Name) else ast.unparse(node)
    return clipped(text, _LONGEST_NAME)


def _add_changed_receiver(plan: Plan, method: ast.Attribute) -> None:
    """Add `x` of `x.append(y)` or of `x.mul_(a).add_(b)`."""
    if method.attr in _STORES or _is_in_place(method.attr):
        receiver = method.value
        while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):
            receiver = receiver.func.value
        is_partial = method.attr in _STORES or method.attr == "copy_"
        plan.targets.append(Target(receiver, text_of(receiver), is_partial))
        if is_partial:  # or a buffer would seem to feed itself
            plan.reads = [read for read in plan.reads if read.node is not receiver]


def _visit(plan: Plan, node: ast.AST, uses: Uses, inside: tuple[Term, ...], element: int | None) -> None:
    if is_constant(node) or isinstance(node, (ast.Constant, ast.Lambda)) or getattr(node, "attr", "") in _NOT_VALUES:
        return
    if isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") in _NOT_VALUES:
        return
    if _is_reference(node):
        plan.reads.append(Term(node, text_of(node), uses, inside, element))  # type: ignore[arg-type]
    elif isinstance(node, ast.Call):
        call = Term(node, text_of(node), uses, inside, element)
        for argument, its_uses in _arguments(node, uses):
            _visit(plan, argument, its_uses, (*inside, call), element)
        plan.calls.append(call)
    else:
        for child, its_uses in _operands(node, uses):
            _visit(plan, child, its_uses, inside, element)


def _is_reference(node: ast.AST) -> bool:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return isinstance(node, ast.Name)


def _operands(node: ast.AST, uses: Uses) -> list[tuple[ast.AST, Uses]]:
    if isinstance(node, ast.Compare):
        return [(side, frozenset({"compared"})) for side in (node.left, *node.comparators) if is_an_ordering(node)]
    if isinstance(node, ast.Subscript):
        return [(node.value, uses)]
    if isinstance(node, ast.BinOp):
        left = right = uses
        if isinstance(node.op, ast.Div):
            right = uses - _LIMITS - {"bounded"} | {"divisor"}
        elif isinstance(node.op, ast.Pow):
            right = _NONE
            if getattr(node.right, "value", 0) == 2:
                left = uses | {"squared"}
            elif isinstance(node.right, ast.UnaryOp) and isinstance(node.right.op, ast.USub):
                left = uses | {"divisor"}
        elif isinstance(node.op, ast.Sub) and uses & _POLES and getattr(node.left, "value", 0) == 1:
            right = uses - _POLES | {"edge"}
        elif isinstance(node.op, (ast.Add, ast.Sub)) and uses & _LIMITS:
            left = right = uses | {"bounded"}
        return [(node.left, left), (node.right, right)]
    return [
        (child, uses) for child in ast.iter_child_nodes(node) if not isinstance(child, (ast.expr_context, ast.unaryop))
    ]


def _arguments(call: ast.Call, uses: Uses) -> list[tuple[ast.AST, Uses]]:
    """Returns what a call works on, beginning with a method's receiver, and how it uses each."""
    name, receiver = called_name(call).removesuffix("_"), receiver_in(call)
    operation = operation_named(name)
    operands = [
        *([receiver] if receiver else []),
        *call.args,
        *(each.value for each in call.keywords if each.arg == "other"),
    ]
    given = [*operands, *(each.value for each in call.keywords if each.arg != "other")]
    if name.startswith("is") or name in ("len", "size") or name.endswith("_like"):
        return []
    if name.endswith("_as") or name == "to":
        return [(argument, uses) for argument in given[:1]]
    if name not in ("sum", "mean", "scale") and not operation.first:
        uses -= {"loss"}
    if not (operation.keeps_the_size or name in ("max", "min")):
        uses -= {"compared"}
    first = others = uses
    if name in ("tanh", "sigmoid") and "edge" in uses:
        first = uses - {"edge"} | {"saturates"}
    elif "compared" in operation.first:
        first = others = operation.first
    elif operation.first or operation.others:
        first, others = uses | operation.first, uses | operation.others if operation.others else _NONE
    elif operation.divisor is None and not operation.keeps_the_size and uses & _LIMITS:
        first = others = uses | {"bounded"}  # a clamp, or anything else that may bound it
    divisor = None if operation.divisor is None else next(iter((operands or given)[operation.divisor :]), None)
    found = [(argument, others if position else first) for position, argument in enumerate(given)]
    return [(argument, its_uses | {"divisor"} if argument is divisor else its_uses) for argument, its_uses in found]
