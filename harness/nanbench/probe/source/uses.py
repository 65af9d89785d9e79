"""What a statement does with each value that it reads, worked out from its source."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass, field

from nanbench.evidence.flow import Use
from nanbench.evidence.operations import receiver_in
from nanbench.probe.source.statements import GROWS, SENDS, Statement, called_name, is_constant

Uses = frozenset[Use]
_NONE: Uses = frozenset()
_POLES: Uses = frozenset({"divisor", "logarithm"})
_LIMITS: Uses = _POLES | {"exponent", "edge", "saturates"}
_LONGEST_NAME = 60


def _calls(**names: str) -> dict[str, Use]:
    return {name: use for use, text in names.items() for name in text.split()}  # type: ignore[misc]


_OF_THE_FIRST = _calls(
    exponent="exp expm1 cosh sinh",
    logarithm="log log2 log10",
    divisor="rsqrt reciprocal",
    edge="atanh arctanh",
    squared="square",
    spread="std var norm vector_norm normalize layer_norm",
    detached="detach item numpy tolist",
    loss="backward",
)
_SQUASHES = frozenset({"tanh", "sigmoid"})
_KEEPS_THE_SIZE = frozenset(
    """abs as_tensor clone cpu expand expand_as flatten float mean reshape sqrt squeeze sum tensor to unsqueeze
    view""".split()  # noqa: SIM905
)
_NOT_VALUES = frozenset({"shape", "dtype", "device", "ndim"})
_STORES = GROWS | {"add", "push", "store", "appendleft"}
NUMERIC_NAMES = frozenset(
    {*_OF_THE_FIRST, "softmax", "sqrt", "pow", "Normal", "Categorical", "log_prob", "mse_loss", "smooth_l1_loss"}
) - {"detach", "item", "numpy", "tolist", "log", "normalize"}
"""A library's function that has none of these names is not worth following."""


@dataclass(eq=False)
class Operand:
    """A reference or a call whose value a statement may use."""

    node: ast.expr
    name: str
    uses: Uses
    inside: tuple[Operand, ...]
    """The calls that it is an argument of, the innermost last."""
    element: int | None
    """Its place in the tuple that the statement assigns or returns."""


@dataclass(eq=False)
class Target:
    """Something that a statement gives a value to."""

    node: ast.expr
    name: str
    is_partial: bool
    """The rest of what it holds stays."""
    element: int | None = None


@dataclass
class Plan:
    """What to measure when a statement runs."""

    reads: list[Operand] = field(default_factory=list)
    calls: list[Operand] = field(default_factory=list)
    """In the order that they return."""
    targets: list[Target] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)
    """The text of each value that it returns or yields."""


@functools.lru_cache(maxsize=4096)
def plan_of(statement: Statement) -> Plan:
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
        plan.reads.append(Operand(node.target, text_of(node.target), _NONE, (), None))
    if isinstance(node, ast.Expr) and isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
        _add_changed_receiver(plan, value.func)
    if value is not None and (isinstance(node, ast.Return) or value is not getattr(node, "value", None)):
        plan.returned = list(map(text_of, value.elts if isinstance(value, ast.Tuple) else [value]))
    return plan


def text_of(node: ast.expr) -> str:
    text = node.id if isinstance(node, ast.Name) else ast.unparse(node)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."


def _add_changed_receiver(plan: Plan, method: ast.Attribute) -> None:
    """Add `x` of `x.append(y)` or of `x.mul_(a).add_(b)`."""
    if method.attr in _STORES or (method.attr.endswith("_") and not method.attr.endswith("__")):
        receiver = method.value
        while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):
            receiver = receiver.func.value
        is_partial = method.attr in _STORES or method.attr == "copy_"
        plan.targets.append(Target(receiver, text_of(receiver), is_partial))
        if is_partial:  # or a buffer would seem to feed itself
            plan.reads = [read for read in plan.reads if read.node is not receiver]


def _visit(plan: Plan, node: ast.AST, uses: Uses, inside: tuple[Operand, ...], element: int | None) -> None:
    if is_constant(node) or isinstance(node, (ast.Constant, ast.Lambda)) or getattr(node, "attr", "") in _NOT_VALUES:
        return
    if isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") in _NOT_VALUES:
        return
    if _is_reference(node):
        plan.reads.append(Operand(node, text_of(node), uses, inside, element))  # type: ignore[arg-type]
    elif isinstance(node, ast.Call):
        call = Operand(node, text_of(node), uses, inside, element)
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


def _arguments(call: ast.Call, uses: Uses) -> list[tuple[ast.AST, Uses]]:
    """Returns what a call works on, beginning with a method's receiver, and how it uses each."""
    name = called_name(call).removesuffix("_")
    given = [*filter(None, [receiver_in(call)]), *call.args, *(keyword.value for keyword in call.keywords)]
    first = rest = uses - {"loss"} if name not in ("sum", "mean", "scale") else uses
    if name not in _KEEPS_THE_SIZE | {"max", "min", "item"}:
        first = rest = first - {"compared"}
    if name in ("softmax", "log_softmax", "softplus") or (name == "sigmoid" and "edge" not in uses):
        first, rest = first | {"exponent", "guarded"}, _NONE
    elif name.endswith("_as") or name == "to":
        return [(given[0], uses)] if given else []
    elif name in _OF_THE_FIRST:
        first, rest = uses - {"compared"} | {_OF_THE_FIRST[name]}, _NONE
    elif name in _SQUASHES and "edge" in uses:
        first = uses - {"edge"} | {"saturates"}
    elif name in ("pow", "power") or name.startswith("mse"):
        first, rest = uses | {"squared"}, uses | {"squared"} if name.startswith("mse") else _NONE
    elif name in ("div", "divide", "true_divide"):
        rest = uses | {"divisor"}
    elif name == "Normal":
        rest = uses | {"divisor", "squared"}
    elif name in SENDS:
        first = rest = uses | {"sent"}
    elif name in ("argmax", "argmin", "gt", "lt", "ge", "le"):
        first = rest = frozenset({"compared"})
    elif name.startswith("is") or name in ("len", "size") or name.endswith("_like"):
        return []
    elif name not in _KEEPS_THE_SIZE and uses & _LIMITS:  # a clamp, or anything else that may bound it
        first = rest = first | {"guarded"}
    return [(argument, rest if index else first) for index, argument in enumerate(given)]


def _operands(node: ast.AST, uses: Uses) -> list[tuple[ast.AST, Uses]]:
    if isinstance(node, ast.Compare):
        is_order = isinstance(node.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE))
        return [(side, frozenset({"compared"})) for side in (node.left, *node.comparators) if is_order]
    if isinstance(node, ast.Subscript):
        return [(node.value, uses)]
    if isinstance(node, ast.BinOp):
        left = right = uses
        if isinstance(node.op, ast.Div):
            right = uses - _LIMITS - {"guarded"} | {"divisor"}
        elif isinstance(node.op, ast.Pow):
            left, right = uses | {"squared"} if getattr(node.right, "value", 0) == 2 else uses, _NONE
        elif isinstance(node.op, ast.Sub) and uses & _POLES and getattr(node.left, "value", 0) == 1:
            right = uses - _POLES | {"edge"}
        elif isinstance(node.op, (ast.Add, ast.Sub)) and uses & _LIMITS:
            left = right = uses | {"guarded"}
        return [(node.left, left), (node.right, right)]
    return [
        (child, uses) for child in ast.iter_child_nodes(node) if not isinstance(child, (ast.expr_context, ast.unaryop))
    ]
