"""Measuring the failing iteration afterwards, from the variables that its running functions still hold."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

from nanbench.evidence.flow import FORMATS, Constant, RejectedParameter
from nanbench.evidence.operations import called_name
from nanbench.evidence.text import figure
from nanbench.probe.follow.graph import Graph, variable_of
from nanbench.probe.follow.magnitudes import Reader
from nanbench.probe.follow.statement_runs import StatementRun
from nanbench.probe.introspect.loops import statements_up_to
from nanbench.probe.introspect.values import is_tensor
from nanbench.probe.introspect.variables import variables_of
from nanbench.probe.source.index import file_of, source_of, statement_at, statement_in
from nanbench.probe.source.statements import Statement, text_of

_BOUND = re.compile("cl[ai]m?p|limit|max_|_size|steps|Box")
_HUGE = 1e4
_MOST_CONSTANTS = 64


def measure(
    graph: Graph, reader: Reader, stack: Sequence[tuple[FrameType, int]], follows: Callable[[FrameType], bool]
) -> None:
    running = [(frame, statement) for frame, line in stack if (statement := statement_at(frame, line))]
    graph.flow.running = [graph.line(file_of(frame), frame.f_code.co_name, each) for frame, each in running]
    for frame, statement in reversed(running):
        if follows(frame) or frame is running[0][0]:  # it may do no more than sample from a bad distribution
            _measure_function(graph, reader, frame, statement)
    graph.flow.constants = [each for file in sorted(graph.user_files) for each in _constants(graph, file)]
    del graph.flow.constants[_MOST_CONSTANTS:]


def _measure_function(graph: Graph, reader: Reader, frame: FrameType, current: Statement) -> None:
    """Go through the statements as they last ran. A variable tells of a statement only if none has changed it since."""
    # A branch that no sample has seen was probably not taken.
    statements = [s for s in statements_up_to(frame, current) if not s.conditions or graph.knows(file_of(frame), s)]
    last_assigned, last_changed = {}, {}
    for position, statement in enumerate(statements):
        if statement is not current:
            for target in statement.plan.targets:
                last_changed[variable := variable_of(target.node, frame)] = position
                if not target.is_partial:
                    last_assigned[variable] = position
    graph.forget_arguments(frame)
    for position, statement in enumerate(statements):
        run = StatementRun(graph, reader, frame, statement)
        run.read([each for each in run.plan.reads if last_assigned.get(variable_of(each.node, frame), -1) < position])
        if statement is not current:
            run.write([each for each in run.plan.targets if last_changed[variable_of(each.node, frame)] == position])


def _constants(graph: Graph, file: str) -> Iterator[Constant]:
    nodes = list(ast.walk(source_of(file).tree))
    bounds = {inner for node in nodes if _is_a_bound(node) for inner in ast.walk(node)}
    for node in nodes:
        value = _value_of(node) if isinstance(node, ast.expr) and node not in bounds else 0.0
        if isinstance(node, ast.expr) and value >= _HUGE and (statement := statement_in(file, node.lineno)):
            text = figure(value) if isinstance(node, ast.Constant) else text_of(node)
            yield Constant(text, value, graph.line(file, "", statement))


def _is_a_bound(node: ast.AST) -> bool:
    """Whether any constant in it limits a value, and does not stand for one."""
    name = called_name(node) if isinstance(node, ast.Call) else node.arg if isinstance(node, ast.keyword) else ""
    return isinstance(node, ast.Compare) or bool(_BOUND.search(name or ""))


def _value_of(node: ast.expr) -> float:
    """Returns the size of a literal, a type's largest value, or what nan_to_num() puts for an infinity. Else 0."""
    if isinstance(node, ast.Constant) and type(node.value) is float:
        return node.value if math.isfinite(node.value) else 0.0
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        base, power = (getattr(side, "value", None) for side in (node.left, node.right))
        return float(base) ** power if base in (2, 10) and type(power) is int and 0 < power < 300 else 0.0
    is_filled = (
        isinstance(node, ast.Call)
        and called_name(node).startswith("nan_to_num")
        and len(node.args) + len(node.keywords) < 3
    )
    text = ast.unparse(node) if isinstance(node, ast.Attribute) and node.attr in ("max", "min", "maxsize") else ""
    if text == "sys.maxsize":
        return 2.0**63
    if re.search(r"float_info|finfo\((float|\w+\.(float64|double))\)", text):
        return FORMATS["float64"].largest
    return FORMATS["float32"].largest if is_filled or "finfo(" in text else 0.0


def refusal_in(stack: Sequence[FrameType]) -> RejectedParameter | None:
    """Returns the parameter that failed its check, if these frames begin in the constructor of one of torch's own."""
    modules = [str(frame.f_globals.get("__name__")) for frame in stack[:2]]
    if len(modules) < 2 or not all(module.startswith("torch.distributions.") for module in modules):
        return None
    checking, given = variables_of(stack[0]), variables_of(stack[1])
    name, value = checking.get("param"), checking.get("value")
    if not isinstance(name, str) or value is None or not is_tensor(value):
        return None
    miss = None
    if "Simplex" in type(checking.get("constraint")).__name__ and bool((value >= 0).all()):
        miss = float((value.detach().sum(-1) - 1).abs().max())
    is_left_over = name in given and given[name] is None
    return RejectedParameter(
        name, str(value.dtype).removeprefix("torch."), value.shape[-1] if value.dim() else 1, miss, is_left_over
    )
