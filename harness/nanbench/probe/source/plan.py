"""What to measure when a statement runs, and what the statement does with each value."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from nanbench.evidence.flow import NARROW_TYPES
from nanbench.evidence.operations import BOUND, CONDITION, MARGIN, OTHER_CALL, Uses, family_of, operation_named
from nanbench.probe.source.expressions import OPERATORS, is_an_ordering, is_in_place, keys_of, number_in, text_of

_STORES = frozenset({"append", "extend", "insert", "add", "push", "store", "appendleft"})
_CONVERTS_A_MODULE = frozenset({"half", "bfloat16", "to"})
_REGISTERS = frozenset({"register_buffer", "register_parameter"})
_NOT_VALUES = frozenset({"shape", "dtype", "device", "ndim"})
_OPERAND_KEYWORDS = ("input", "other", "tensor1", "tensor2", "loc", "scale")
_NONE: Uses = frozenset()
_DIVISOR: Uses = frozenset({"divisor"})
_POLES: Uses = _DIVISOR | {"logarithm"}
_LIMITS: Uses = _POLES | {"exponent", "edge", "saturates"}
_AS_AN_OPERATOR = {"div": "divide", "true_divide": "divide", "mul": "multiply", "sub": "subtract"}
_LEAST_WHOLE_LITERAL = 1000
"""A smaller whole number in a statement is a dimension or the like."""


class Callee(NamedTuple):
    """What a call really calls."""

    name: str
    has_receiver: bool = False
    """Whether the `x` of `x.f()` is an operand, and not a module or a holder of the function."""
    is_numeric: bool = True
    """Whether the function is one of torch's, numpy's or the like, or may be."""
    compiled_in: str = ""
    """The package, if the function is a compiled one of any other library's."""

    @property
    def operation(self) -> str:
        is_known = self.is_numeric or operation_named(self.name).is_of_any_library
        name = family_of(self.name)
        return _AS_AN_OPERATOR.get(name, name) if is_known and name else OTHER_CALL

    def operands_in(self, call: ast.Call) -> list[ast.expr]:
        receiver = [call.func.value] if self.has_receiver and isinstance(call.func, ast.Attribute) else []
        return [*receiver, *call.args, *(each.value for each in call.keywords if each.arg in _OPERAND_KEYWORDS)]


@dataclass(eq=False, kw_only=True)
class _Standing:
    """Where an expression stands in its statement."""

    uses: Uses = _NONE
    inside: tuple[Term, ...] = ()
    """The calls that take it as an argument, the innermost last."""
    element: int | None = None
    """The position in the tuple that the statement assigns or returns."""
    through: tuple[str, ...] = ()
    """The operations that it goes through, the first one first."""
    keys: tuple[str, ...] = ()
    """The keys that it is looked up or passed on under."""
    keyword: str = ""
    """The keyword of the innermost argument that it is part of, if that has one."""
    product: int = 0
    """A number that all the factors of one product have, or 0 if it is in none."""

    def under(self, operation: str, uses: Uses) -> _Standing:
        return replace(self, uses=uses, through=(operation, *self.through), keys=())

    def term(self, node: ast.expr) -> Term:
        own_keys = () if isinstance(node, ast.Call) else keys_of(node)
        return Term(node, text_of(node), **vars(replace(self, keys=(*own_keys, *self.keys))))


@dataclass(eq=False)
class Term(_Standing):
    """A reference, a call or a literal whose value a statement may use."""

    node: ast.expr
    name: str
    twins: tuple[Term, ...] = ()
    """The statement's other references of the same text."""

    @classmethod
    def named(cls, name: str, uses: Uses = _NONE, keys: tuple[str, ...] = ()) -> Term:
        """Returns a term for a value that is no expression of the statement's."""
        return cls(ast.Constant(None), name, uses=uses, keys=keys)


class Target(NamedTuple):
    """Something that a statement gives a value to."""

    term: Term
    is_partial: bool
    """Whether the rest of what the target holds stays as it is."""


@dataclass
class Plan:
    """What to measure when a statement runs."""

    reads: list[Term] = field(default_factory=list)
    calls: list[Term] = field(default_factory=list)
    """The calls, in the order that they return."""
    literals: list[tuple[Term, float | str]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)
    """The text of each value that the statement returns or yields."""

    @cached_property
    def divisors(self) -> list[ast.expr]:
        return [each.node for each in (*self.reads, *self.calls) if "divisor" in each.uses]

    def followed_by(self, later: Plan) -> Plan:
        """Returns the plan of two statements on one line. What the first gives the second is not there to be read."""
        assigned = {each.term.name for each in self.targets if not each.is_partial}
        return Plan(
            [*self.reads, *(each for each in later.reads if each.name not in assigned)],
            self.calls + later.calls,
            self.literals + later.literals,
            self.targets + later.targets,
            later.returned,
        )


def plan_of(
    node: ast.stmt, expressions: list[ast.expr], conditions: Sequence[ast.expr], callee_of: Callable[[ast.Call], Callee]
) -> Plan:
    planner = _Planner(callee_of)
    plan, value = planner.plan, getattr(node, "value", None)
    if isinstance(value, ast.Yield):
        value = value.value
    operator = OPERATORS.get(type(node.op), OTHER_CALL) if isinstance(node, ast.AugAssign) else ""
    for expression in expressions:
        if expression in getattr(node, "targets", [getattr(node, "target", None)]):
            elements = expression.elts if isinstance(expression, (ast.Tuple, ast.List)) else None
            for index, target in enumerate(elements or [expression]):
                looked_up = () if elements or value is None or _is_reference(value) else keys_of(value)
                term = _Standing(element=index if elements else None, keys=looked_up).term(target)
                plan.targets.append(Target(term, is_partial=isinstance(target, ast.Subscript)))
        elif isinstance(value, ast.Tuple) and expression is getattr(node, "value", None):
            for index, element in enumerate(value.elts):
                planner.visit(element, _Standing(element=index))
        elif operator:
            planner.visit(expression, _Standing().under(operator, _DIVISOR if operator == "divide" else _NONE))
        else:
            planner.visit(expression, _Standing())
    if isinstance(node, ast.AugAssign):
        plan.reads.append(_Standing(through=(operator,)).term(node.target))
    if isinstance(node, ast.Expr) and isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
        _add_changed_receiver(plan, value.func)
        _add_registered(plan, value.func, value.args)
    if value is not None and (isinstance(node, ast.Return) or value is not getattr(node, "value", None)):
        plan.returned = list(map(text_of, value.elts if isinstance(value, ast.Tuple) else [value]))
    for condition in conditions:
        switch = condition.operand if isinstance(condition, ast.UnaryOp) else condition
        if _is_reference(switch):
            plan.reads.append(_Standing(through=(CONDITION,)).term(switch))
    for read in plan.reads:
        read.twins = tuple(each for each in plan.reads if each.name == read.name and each is not read)
    return plan


def _add_changed_receiver(plan: Plan, method: ast.Attribute) -> None:
    """Add `x` of `x.append(y)` or of `x.mul_(a).add_(b)`."""
    if method.attr in _STORES or method.attr in _CONVERTS_A_MODULE or is_in_place(method.attr):
        receiver = method.value
        while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):
            receiver = receiver.func.value
        is_partial = method.attr in _STORES or method.attr == "copy_"
        plan.targets.append(Target(_Standing().term(receiver), is_partial))
        if is_partial:  # or a buffer would seem to feed itself
            plan.reads = [read for read in plan.reads if read.node is not receiver]


def _add_registered(plan: Plan, method: ast.Attribute, arguments: list[ast.expr]) -> None:
    """Add `self.low` of `self.register_buffer("low", x)`."""
    if method.attr in _REGISTERS and arguments and isinstance(name := getattr(arguments[0], "value", None), str):
        plan.targets.append(Target(_Standing().term(ast.Attribute(method.value, name, ast.Load())), is_partial=False))


class _Planner:
    def __init__(self, callee_of: Callable[[ast.Call], Callee]) -> None:
        self.plan, self._callee_of = Plan(), callee_of

    def visit(self, node: ast.AST, at: _Standing) -> None:
        if isinstance(node, ast.Lambda) or _is_about_a_tensor(node, at):
            return
        if isinstance(node, ast.expr) and (number := number_in(node)) is not None:
            if isinstance(number, float) or abs(number) >= _LEAST_WHOLE_LITERAL or at.through[:1] == (BOUND,):
                self.plan.literals.append((at.term(node), float(number)))
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str) and node.value in NARROW_TYPES:
                self.plan.literals.append((at.term(node), node.value))
        elif isinstance(node, ast.expr) and _is_reference(node):
            self.plan.reads.append(at.term(node))
        elif isinstance(node, ast.Call):
            call = at.term(node)
            for argument, position in self._arguments(node, replace(at, inside=(*at.inside, call))):
                self.visit(argument, position)
            self.plan.calls.append(call)
        else:
            for child, position in _operands(node, at):
                self.visit(child, position)

    def _arguments(self, call: ast.Call, at: _Standing) -> list[tuple[ast.expr, _Standing]]:
        """Returns what a call works on, beginning with a method's receiver, and how it uses each."""
        callee = self._callee_of(call)
        name, operands = callee.operation, callee.operands_in(call)
        keywords = {each.value: each.arg for each in call.keywords}
        given = list(dict.fromkeys([*operands, *keywords]))
        if name in ("len", "size"):
            return []
        operation = operation_named(name)
        first, others = _uses_by(name, at.uses)
        if name.endswith("_as"):
            given = given[:1]
        elif name.endswith("_like"):
            given = given[1:]
        divisor = None if operation.divisor is None else next(iter((operands or given)[operation.divisor :]), None)
        found = []
        for place, argument in enumerate(given):
            uses = (others if place else first) | (_DIVISOR if argument is divisor else _NONE)
            keyword = keywords.get(argument) or ""
            position = at.under(name, uses)
            if operation.effect == "bounds" and _is_a_bound(callee, place, keyword, len(operands)):
                position = position.under(BOUND, uses)
            found.append(
                (argument, replace(position, keys=(keyword,) if keyword else (), keyword=keyword or at.keyword))
            )
        return found


def _is_a_bound(callee: Callee, place: int, keyword: str, operands: int) -> bool:
    if keyword:
        return keyword.endswith(("min", "max"))
    if callee.name in ("max", "min"):  # as a method it takes a dimension
        return operands > 1 and not callee.has_receiver
    return place > 0


def _is_reference(node: ast.AST) -> bool:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return isinstance(node, ast.Name)


def _is_about_a_tensor(node: ast.AST, at: _Standing) -> bool:
    """Whether the expression is a shape or the like, and no value. A type that a call is given may be a setting."""
    attribute = getattr(node.value if isinstance(node, ast.Subscript) else node, "attr", "")
    return attribute in _NOT_VALUES and not (attribute == "dtype" and at.inside)


def _operands(node: ast.AST, at: _Standing) -> list[tuple[ast.AST, _Standing]]:
    uses = at.uses
    if isinstance(node, ast.Compare):
        compared = at.under("lt", frozenset({"compared"})) if is_an_ordering(node) else at.under("eq", _NONE)
        return [(side, compared) for side in (node.left, *node.comparators)]
    if isinstance(node, ast.Subscript):
        return [(node.value, at)]
    if isinstance(node, ast.IfExp):
        return [(node.test, at.under(CONDITION, _NONE)), (node.body, at), (node.orelse, at)]
    if isinstance(node, ast.Dict):
        entries = zip(node.keys, node.values, strict=True)
        return [(value, replace(at, keys=(str(getattr(key, "value", "")),))) for key, value in entries]
    if not isinstance(node, ast.BinOp):
        return [(child, at) for child in ast.iter_child_nodes(node)]
    left = right = uses
    if isinstance(node.op, ast.Div):
        right = uses - _LIMITS - {"bounded"} | {"divisor"}
    elif isinstance(node.op, ast.Pow):
        right, power = _NONE, number_in(node.right) or 0
        if power == 2:
            left = uses | {"squared"}
        elif isinstance(node.right, ast.UnaryOp) and isinstance(node.right.op, ast.USub):
            left = uses | {"divisor"}
    elif isinstance(node.op, ast.Sub) and uses & _POLES and number_in(node.left) == 1:
        right = uses - _POLES | {"edge"}
    elif isinstance(node.op, (ast.Add, ast.Sub)) and uses & _LIMITS:
        left = right = uses | {"bounded"}
    name = OPERATORS.get(type(node.op), "bitwise")
    if name in ("add", "subtract"):
        at = replace(at, product=0)
    elif name == "multiply" and not at.product:
        at = replace(at, product=hash((node.lineno, node.col_offset)) % 2**31 or 1)
    on_the_right = at.under(name, right)
    if isinstance(node.op, (ast.Add, ast.Sub)) and number_in(node.left) in (1, -1):
        on_the_right = on_the_right.under(MARGIN, right)
    return [(node.left, at.under(name, left)), (node.right, on_the_right)]


def _uses_by(name: str, uses: Uses) -> tuple[Uses, Uses]:
    """Returns how an operation uses its first operand and its others, given how its result is used."""
    operation = operation_named(name)
    if name.startswith("is") or name.endswith("_like"):
        return _NONE, _NONE
    if name.endswith("_as") or name == "to":
        return uses, _NONE
    if name not in ("sum", "mean", "scale") and not operation.first:
        uses -= {"loss"}
    if not (operation.keeps_the_size or name in ("max", "min")):
        uses -= {"compared"}
    if name in ("tanh", "sigmoid") and "edge" in uses:
        return uses - {"edge"} | {"saturates"}, uses
    if "compared" in operation.first:
        return operation.first, operation.first
    if operation.first or operation.others:
        return uses | operation.first, uses | operation.others if operation.others else _NONE
    if operation.divisor is None and not operation.keeps_the_size and uses & _LIMITS:
        uses |= {"bounded"}  # a clamp, or anything else that may bound it
    return uses, uses
