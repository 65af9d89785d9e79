"""Rewrites of the failing operation: stable forms of the same mathematics, and statistics of too few values."""

from __future__ import annotations

import ast
from collections.abc import Callable

from nanbench.edits.failing_operation import FailingOperation
from nanbench.edits.numbers import literal, margin
from nanbench.edits.proposal import Proposal
from nanbench.edits.python_draft import PythonDraft
from nanbench.evidence.operations import operation_named
from nanbench.probe.source.expressions import number_in

_SELECTING = ("gather", "squeeze", "unsqueeze", "view", "reshape", "flatten", "index_select", "float")
"""The methods that only pick or rearrange elements, so that a logarithm may as well come before them."""
_FUNCTIONAL = "torch.nn.functional"
_LARGEST_MARGIN = 1e-4


def rewrite_of(places: list[FailingOperation]) -> Proposal | None:
    for template in _TEMPLATES.get(places[0].found.fault or "", ()):
        proposals = [template(each) for each in places]
        if proposals[0]:
            return proposals[0]
    return None


def _log_of_a_probability(place: FailingOperation) -> Proposal | None:
    draft = place.draft
    if place.library != "torch" or not isinstance(place.node, ast.Call):
        return None
    complement = _taken_from_one(place)
    if place.op != "log" and not complement:
        return None
    probability, selection = _before_a_selection(draft, complement or _without_a_margin(draft, place.operand))
    name, operands = draft.application(probability)
    stable = operation_named(name).logarithm
    if not (stable and isinstance(probability, ast.Call)) or (complement and name == "softmax"):
        return None
    if not operands or None in map(number_in, operands[1:]):  # as in `self.softmax(x)`, which is a module
        return None
    is_inline = probability in ast.walk(place.node)
    logits = draft.atom(operands[0]) if is_inline else _at_hand(draft, operands[0], place.node, "logits")
    rest = [*map(ast.unparse, operands[1:]), *map(ast.unparse, probability.keywords)]
    arguments = ", ".join([f"-{logits}" if complement else logits, *rest])
    draft.replace(place.node, f"{draft.module(_FUNCTIONAL)}.{stable}({arguments}){selection}")
    return Proposal("rewrite", stable, f"Take `{stable}` of the logits, in place of the logarithm of {name}()", draft)


def _log_of_a_tanhs_slope(place: FailingOperation) -> Proposal | None:
    draft, complement = place.draft, _taken_from_one(place)
    if not (complement and place.library == "torch" and isinstance(place.node, ast.Call)):
        return None
    name, operands = draft.application(draft.value_of(complement))
    is_a_power = name in ("pow", "power") and [*map(number_in, operands[1:])] == [2]
    if not (is_a_power or name == "square" or (name == "multiply" and len({*map(ast.unparse, operands)}) == 1)):
        return None
    name, operands = draft.application(draft.value_of(operands[0]))
    if name != "tanh" or len(operands) != 1:
        return None
    if _calls(operands[0]) and not draft.is_in_its_statements_scope(operands[0]):
        return None
    raw = _at_hand(draft, operands[0], place.node, "unsquashed")
    draft.replace(
        place.node, f"2 * ({draft.module('math')}.log(2) - {raw} - {draft.module(_FUNCTIONAL)}.softplus(-2 * {raw}))"
    )
    return Proposal("rewrite", "softplus", "Write log(1 - tanh(u)^2) with softplus, which cannot round to 0", draft)


def _softplus(place: FailingOperation) -> Proposal | None:
    draft = place.draft
    if place.op != "exp" or place.library == "python":
        return None
    outer = _taker(draft, place.node)
    name, operands = draft.application(outer)
    if name == "add" and 1 in map(number_in, operands):
        outer = _taker(draft, outer)
        name = "log1p" if draft.application(outer).name == "log" else ""
    if name != "log1p" or not isinstance(outer, ast.expr):
        return None
    exponent = draft.code(place.operand)
    is_torch = place.library == "torch"
    function = f"{draft.module(_FUNCTIONAL)}.softplus(" if is_torch else f"{draft.module('numpy')}.logaddexp(0, "
    draft.replace(outer, f"{function}{exponent})")
    return Proposal("rewrite", "softplus", "Write log(1 + exp(x)) in a form that cannot overflow", draft)


def _logsumexp(place: FailingOperation) -> Proposal | None:
    draft, total = place.draft, _taker(place.draft, place.node)
    if place.op != "exp" or place.library != "torch" or draft.application(total).name != "sum":
        return None
    outer = _taker(draft, total)
    if draft.application(outer).name != "log" or not isinstance(outer, ast.expr):
        return None
    axes = _axes_of(draft, total)
    flat = "" if axes else ".flatten()"
    draft.replace(outer, f"{draft.atom(place.operand)}{flat}.logsumexp({axes or 0})")
    return Proposal("rewrite", "logsumexp", "Use `logsumexp`, which subtracts the largest entry first", draft)


def _shift_of_a_softmax(place: FailingOperation) -> Proposal | None:
    """Subtracts the largest exponent, if exp()'s result is only ever divided by its own sum."""
    draft, node = place.draft, place.node
    if place.op != "exp" or place.library == "python" or not isinstance(node, ast.Call) or _calls(place.operand):
        return None
    holder = draft.parent(node)
    is_assigned = isinstance(holder, ast.Assign) and isinstance(holder.targets[0], ast.Name)
    text = ast.unparse(holder.targets[0] if isinstance(holder, ast.Assign) and is_assigned else node)
    scope = draft.enclosing(node) if is_assigned else draft.enclosing(node, (ast.stmt,))
    uses = [each for each in ast.walk(scope) if isinstance(each, (ast.Name, ast.Call)) and ast.unparse(each) == text]
    uses = [each for each in uses if not isinstance(getattr(each, "ctx", None), ast.Store)]
    quotients = (draft.application(draft.parent(each)) for each in uses)
    totals = [each.operands[1] for each in quotients if each.name == "divide"]
    if len(uses) != 2 or not totals or draft.application(totals[0]).name != "sum":
        return None
    if draft.application(totals[0]).operands[0] not in uses:
        return None
    exponent, axes = draft.atom(place.operand), _axes_of(draft, totals[0])
    largest = "amax" if place.library == "torch" else "max"
    for each in [node] if is_assigned else uses:
        draft.replace(draft.application(each).operands[0], f"{exponent} - {exponent}.{largest}({axes})")
    return Proposal(
        "rewrite", "subtract_max", "Subtract the largest exponent, which leaves the shares as they are", draft
    )


def _spread_of_one(place: FailingOperation) -> Proposal | None:
    draft, node = place.draft, place.node
    shapes = [each.shape or [1] for each in place.origin.inputs]
    is_of_one = any(1 in shape and 0 not in shape for shape in shapes)
    if not (place.op in ("std", "var") and is_of_one and isinstance(node, ast.Call)):
        return None
    keyword = "correction=0" if place.library == "torch" else "ddof=0"
    given = next((each for each in node.keywords if each.arg in ("correction", "unbiased", "ddof")), None)
    if given:
        draft.replace(given.value, "False" if given.arg == "unbiased" else "0")
    else:
        draft.add_keyword(node, keyword)
    taker, summary = (
        draft.application(draft.parent(node)),
        f"Take the population's {place.op}, which is 0 for one value",
    )
    if taker.name == "divide" and taker.operands[-1] is node:
        small = literal(margin(place.dtype))
        draft.surround(node, "(", f" + {small})")
        summary += f", and add {small} to it"
    return Proposal("rewrite", f"population_{place.op}", summary, draft)


def _skipping_of_an_empty_mean(place: FailingOperation) -> Proposal | None:
    """Leaves a running figure as it is, when there is nothing to bring it up to date with."""
    draft, statement = place.draft, place.draft.statement_at(place.origin.line)
    is_empty = any(each.shape[:1] == [0] for each in place.origin.inputs)
    if not (place.op == "mean" and is_empty and statement and statement.updated) or _calls(place.operand):
        return None
    header = f"if {draft.builtin('len')}({ast.unparse(place.operand)}):"
    if not (draft.is_in_its_statements_scope(place.node) and draft.put_under(statement.node, header)):
        return None
    return Proposal("rewrite", "skip_empty", f"Skip this update when {place.quoted} is empty", draft)


def _mean_of_a_selection(place: FailingOperation) -> Proposal | None:
    """Makes the mean over an empty mask 0, as it is for a term of a loss. A figure that nobody measured is not 0."""
    draft, node, operand = place.draft, place.node, place.operand
    is_bare = isinstance(node, ast.Call) and len(draft.application(node).operands) == 1 and not node.keywords
    is_trained = any(each.has_gradient for each in place.found.flow.at(place.origin.file, place.origin.line))
    if not (place.op == "mean" and is_bare and is_trained and place.library == "torch") or _calls(operand):
        return None
    assert isinstance(node, ast.Call)
    values = draft.atom(operand)
    draft.replace(node, f"{values}.sum() / {draft.builtin('max')}({values}.numel(), 1)")
    return Proposal("floor", "empty_mean", f"Let the mean of {place.quoted} be 0 when nothing is selected", draft)


def _taken_from_one(place: FailingOperation) -> ast.expr | None:
    """Returns the `x` of log(1 - x) or of log1p(-x)."""
    name, operands = place.draft.application(_without_a_margin(place.draft, place.operand))
    if place.op == "log" and name == "subtract" and number_in(operands[0]) == 1:
        return operands[1]
    return operands[0] if place.op == "log1p" and name == "neg" else None


def _without_a_margin(draft: PythonDraft, node: ast.expr) -> ast.expr:
    name, operands = draft.application(node)
    is_a_margin = name == "add" and len(operands) == 2 and 0 < (number_in(operands[1]) or 0) <= _LARGEST_MARGIN
    return operands[0] if is_a_margin else node


def _before_a_selection(draft: PythonDraft, node: ast.expr) -> tuple[ast.expr, str]:
    """Returns the expression from which some elements are picked, and the code that picks them."""
    picked = node
    while True:
        if isinstance(picked, ast.Subscript):
            picked = picked.value
        elif isinstance(picked, ast.Call) and isinstance(picked.func, ast.Attribute) and picked.func.attr in _SELECTING:
            picked = picked.func.value
        else:
            return draft.value_of(picked), ast.unparse(node).removeprefix(ast.unparse(picked))


def _at_hand(draft: PythonDraft, node: ast.expr, use: ast.expr, name: str) -> str:
    """Returns code for an expression's value where it is wanted, keeping it in a new variable if need be."""
    if node in ast.walk(use) and not _calls(node):
        return draft.atom(node)
    if isinstance(node, ast.Name) and draft.is_unchanged(node.id, node.lineno - 1, use):
        return node.id
    name = draft.new_name(name)
    copied = ".clone()" if isinstance(node, ast.Name) else ""  # the variable may be changed in place
    draft.add_statement(node, f"{name} = {draft.code(node)}{copied}", is_before=True)
    if node not in ast.walk(use):
        draft.replace(node, name)
    return name


def _taker(draft: PythonDraft, node: ast.AST) -> ast.AST:
    """Returns the expression that takes a node as an operand or as its receiver."""
    parent = draft.parent(node)
    return draft.parent(parent) if isinstance(parent, ast.Attribute) else parent


def _axes_of(draft: PythonDraft, reduction: ast.AST) -> str:
    assert isinstance(reduction, ast.Call)
    return ", ".join(map(ast.unparse, [*draft.application(reduction).operands[1:], *reduction.keywords]))


def _calls(node: ast.expr) -> bool:
    """Whether evaluating the expression a second time could give another value."""
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


_TEMPLATES: dict[str, tuple[Callable[[FailingOperation], Proposal | None], ...]] = {
    "logarithm": (_log_of_a_probability, _log_of_a_tanhs_slope),
    "exponential": (_softplus, _logsumexp, _shift_of_a_softmax),
    "variance": (_spread_of_one, _skipping_of_an_empty_mean, _mean_of_a_selection),
}
