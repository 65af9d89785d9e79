"""What a statement of the user's code reads and writes, and looking at those without running anything."""

from __future__ import annotations

import ast
import functools
import gc
import operator
import re
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from nanbench.evidence.flow import Use
from nanbench.evidence.operations import receiver_in
from nanbench.evidence.text import clipped
from nanbench.probe.hooks import torch_private
from nanbench.probe.introspect.variables import variables_of
from nanbench.probe.source.index import lines_of, on_change

_CONSTANT_NAMES = frozenset({"inf", "infinity", "nan", "ninf", "pinf"})
_ARITHMETIC_CALLS = frozenset(
    """exp expm1 log log2 log10 log1p sqrt power square divide true_divide reciprocal arccos arcsin arctanh
    mean std var average corrcoef norm prod cumprod astype float32 float16""".split()  # noqa: SIM905
)
_INDEX_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mod: operator.mod}
_OPERATOR_NAMES = {ast.Div: "divide", ast.Mult: "multiply", ast.Pow: "power", ast.Sub: "subtract"}
EXITS = frozenset({"exit", "_exit", "quit"})
GROWS = frozenset({"append", "extend", "insert"})
SENDS = frozenset(
    """send put put_nowait dump dumps save savez savez_compressed savetxt tofile to_csv to_parquet to_pickle""".split()  # noqa: SIM905
)
"""Calls that hand data to another process or to a file."""
MISSING: Any = object()
Uses = frozenset[Use]
_NONE: Uses = frozenset()
_POLES: Uses = frozenset({"divisor", "logarithm"})
_LIMITS: Uses = _POLES | {"exponent", "edge", "saturates"}
_LONGEST_NAME = 60


@dataclass(frozen=True, eq=False)
class Statement:
    """One statement, without any block under it."""

    line: int
    node: ast.stmt
    expressions: tuple[ast.expr, ...]
    reads: tuple[ast.expr, ...]
    writes: tuple[ast.expr, ...]
    receivers: tuple[ast.expr, ...]
    """Objects that have a method called on them, and so may keep its arguments."""
    divisors: tuple[ast.expr, ...]
    updated: tuple[ast.expr, ...]
    """What it computes a new value for from the old one."""
    guards: tuple[ast.expr, ...]
    """What was true if it ran, by the `if` that leads here. For an assertion, also what is true if it fails."""
    calls: frozenset[str]
    stops: bool
    """Whether it raises, asserts or exits."""
    has_constant: bool
    """Whether it spells out an infinity or a NaN."""
    arithmetic: str | None
    """The name of an operation in it that could make one."""


def file_of(frame: FrameType) -> str:
    """Returns a frame's source file. cloudpickle, which sends code to workers, keeps its name only in the globals."""
    file = frame.f_code.co_filename
    return str(frame.f_globals.get("__file__", file)) if file == "<dynamic-code>" else file


def statement_at(frame: FrameType, line: int | None = None) -> Statement | None:
    return statement_in(file_of(frame), line or frame.f_lineno)


def statement_in(filename: str, line: int) -> Statement | None:
    found = _statements(filename).get(line)
    return found.summary if found else None


def is_set_to_a_constant(name: str, filename: str) -> bool:
    """Whether the file has a statement that spells out an infinity or a NaN and assigns to this name or key."""
    statements = (each.summary for each in set(_statements(filename).values()))
    targets = (target for each in statements if each.has_constant for target in each.writes)
    return any(re.search(rf"(^|\.|\['){re.escape(name)}('\])?(\[.*\])?$", ast.unparse(target)) for target in targets)


def syntax_tree(filename: str) -> ast.Module:
    """Returns the file's parsed source, which is empty if it cannot be had."""
    # Python 3.11.7 raises SystemError if another parse begins meanwhile, as in a finaliser (CPython's gh-106905).
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("".join(lines_of(filename)))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
    finally:
        if was_collecting:
            gc.enable()


@dataclass(eq=False)
class _Parsed:
    """A statement that is summarised only if it is asked about, as few in a library's file are."""

    node: ast.stmt
    header: list[ast.expr]
    guards: tuple[ast.expr, ...]

    @functools.cached_property
    def summary(self) -> Statement:
        return _summarise(self.node, self.header, self.guards)


@functools.lru_cache(maxsize=512)
def _statements(filename: str) -> dict[int, _Parsed]:
    by_line: dict[int, _Parsed] = {}
    pending: deque[tuple[ast.AST, tuple[ast.expr, ...]]] = deque([(syntax_tree(filename), ())])
    while pending:
        node, guards = pending.popleft()
        if isinstance(node, ast.stmt):
            header = _header(node)
            own_guard = (_negated(node.test),) if isinstance(node, ast.Assert) else ()
            statement = _Parsed(node, header, guards + own_guard)
            last = max([node.lineno, *(part.end_lineno or 0 for part in header)])
            if not hasattr(node, "body"):
                last = node.end_lineno or last
            by_line.update(dict.fromkeys(range(node.lineno, last + 1), statement))
        if isinstance(node, ast.If):
            pending.extend((child, (node.test,)) for child in node.body)
            pending.extend((child, (_negated(node.test),)) for child in node.orelse)
        else:
            pending.extend((child, ()) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
    return by_line


on_change.append(_statements.cache_clear)


def _negated(test: ast.expr) -> ast.expr:
    is_negation = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    return test.operand if is_negation else ast.UnaryOp(ast.Not(), test)  # type: ignore[attr-defined]


def _header(node: ast.stmt) -> list[ast.expr]:
    """Returns the expressions of a statement, without those of any block under it."""
    if isinstance(node, ast.With):
        return [item.context_expr for item in node.items]
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return []
    skipped = getattr(node, "annotation", None)
    return [c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr) and c is not skipped]


def _summarise(node: ast.stmt, header: list[ast.expr], guards: tuple[ast.expr, ...]) -> Statement:
    nodes = [inner for part in header for inner in ast.walk(part)]
    calls = [inner for inner in nodes if isinstance(inner, ast.Call)]
    names = frozenset(called_name(call) for call in calls)
    operations = [inner for inner in (node, *nodes) if isinstance(inner, (ast.BinOp, ast.AugAssign))]
    writes = [n for n in nodes if isinstance(n, _REFERENCES) and isinstance(n.ctx, ast.Store)]
    outs = [keyword.value for call in calls for keyword in call.keywords if keyword.arg == "out"]
    reads = [reference for part in header for reference in references(part)]
    if isinstance(node, ast.AugAssign):
        reads.append(node.target)
    divisors = [
        reference for each in (*operations, *calls) for part in _divisors(each) for reference in references(part)
    ]
    receivers = [call.func for call in calls if isinstance(call.func, ast.Attribute)]
    updated: list[ast.expr] = [target for target in writes if ast.unparse(target) in map(ast.unparse, reads)]
    updated += [method.value for method in receivers if method.attr.endswith("_") and not method.attr.endswith("__")]
    risky = [_OPERATOR_NAMES[type(o.op)] for o in operations if type(o.op) in _OPERATOR_NAMES]
    return Statement(
        line=node.lineno,
        node=node,
        expressions=tuple(header),
        reads=tuple(reads),
        writes=(*writes, *outs),
        receivers=tuple(method.value for method in receivers),
        divisors=tuple(divisors),
        updated=tuple(updated),
        guards=guards,
        calls=names,
        stops=isinstance(node, (ast.Raise, ast.Assert)) or bool(names & EXITS),
        has_constant=any(map(is_constant, nodes)),
        arithmetic=next(iter([*sorted(names & _ARITHMETIC_CALLS), *risky]), None),
    )


def _divisors(node: ast.BinOp | ast.AugAssign | ast.Call) -> list[ast.expr]:
    """Returns the parts of an operation or a call that it divides by."""
    if isinstance(node, ast.Call):
        name = called_name(node).removesuffix("_")
        if name in ("div", "divide", "true_divide"):
            return node.args[-1:]
        if name in ("rsqrt", "reciprocal"):
            return node.args or [getattr(node.func, "value", node.func)]
        return node.args[2:3] if name == "batch_norm" else []
    left, right = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
    if isinstance(node.op, ast.Pow) and isinstance(right, ast.UnaryOp) and isinstance(right.op, ast.USub):
        return [left]
    return [right] if isinstance(node.op, ast.Div) else []


_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)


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


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def is_constant(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr.lower() in _CONSTANT_NAMES and isinstance(node.value, ast.Name)
    if isinstance(node, ast.Name):
        return node.id in ("inf", "nan")
    if isinstance(node, ast.Call) and called_name(node) == "float" and node.args:
        text = getattr(node.args[0], "value", None)
        return isinstance(text, str) and text.lower().lstrip("+-") in _CONSTANT_NAMES
    return False


def peek(node: ast.expr, frame: FrameType) -> Any:
    """Returns the value of a reference, or of its nearest holder that can be reached without running code."""
    value = evaluate(node, frame)
    while value is MISSING and isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
        value = evaluate(node, frame)
    return value


def attributes(holder: object) -> dict[str, Any]:
    """Returns an object's own attributes, without waking properties or __getattr__."""
    try:
        found = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def evaluate(node: ast.expr | None, frame: FrameType) -> Any:
    """Returns the value of an expression, or MISSING if that would take running any code."""
    if node is None or isinstance(node, ast.Constant):
        return getattr(node, "value", None)
    if isinstance(node, ast.Name):
        value = variables_of(frame).get(node.id, MISSING)
        return frame.f_globals.get(node.id, MISSING) if value is MISSING else value
    if isinstance(node, ast.Attribute):
        return attribute(evaluate(node.value, frame), node.attr)
    if isinstance(node, ast.Subscript):
        return _item(evaluate(node.value, frame), evaluate(node.slice, frame))
    if isinstance(node, ast.Tuple):
        return tuple(evaluate(part, frame) for part in node.elts)
    if isinstance(node, ast.Slice):
        return slice(*(evaluate(part, frame) for part in (node.lower, node.upper, node.step)))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = evaluate(node.operand, frame)
        return -number if type(number) is int else MISSING
    if isinstance(node, ast.BinOp) and type(node.op) in _INDEX_ARITHMETIC:
        left, right = evaluate(node.left, frame), evaluate(node.right, frame)
        if type(left) is int and type(right) is int and right != 0:
            return _INDEX_ARITHMETIC[type(node.op)](left, right)
    return MISSING


def attribute(holder: object, name: str) -> Any:
    own = attributes(holder)
    if name in own:
        return own[name]
    if not issubclass(type(holder), ModuleType):
        for registry in (torch_private.BUFFERS, torch_private.PARAMETERS, torch_private.SUBMODULES):
            if name in own.get(registry, ()) and type(own[registry]) in torch_private.REGISTRY_TYPES:
                return own[registry][name]
    for base in type(holder).__mro__:
        found = vars(base).get(name, MISSING)
        if type(found) is MemberDescriptorType:
            return getattr(holder, name, MISSING)
        if found is not MISSING:
            return MISSING if hasattr(type(found), "__get__") else found
    return MISSING


def _item(container: Any, index: Any) -> Any:
    parts = index if type(index) is tuple else (index,)
    simple = (int, str, slice, np.integer, type(None), type(...))
    # Fancy indexing would copy, and the copy would not carry the array's label.
    if not all(issubclass(type(part), simple) for part in parts):
        return MISSING
    if type(container) is np.ndarray and not any(type(part) is str for part in parts):
        index = parts if ... in parts else (*parts, ...)
    elif type(container) not in (list, tuple, dict, deque):
        return MISSING
    try:
        return container[index]
    except (LookupError, TypeError):
        return MISSING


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
    return clipped(text, _LONGEST_NAME)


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
