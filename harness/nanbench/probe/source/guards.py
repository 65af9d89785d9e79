"""Reading a script's guards from its source.

A guard is an `if` that tests for non-finite values, or a `try`, which can keep the running code from its update.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Collection, Iterator
from types import CodeType

from nanbench.evidence.operations import called_name
from nanbench.probe.source.index import FUNCTIONS, LOOPS, SourceFile, holds
from nanbench.probe.source.statements import EXITS, Statement, references

FINITENESS_CHECK = re.compile(r"\b(is|has|contains)_?(nan|inf|finite)\b")
_SELF_COMPARISON = re.compile(r"(?<![\w.])([\w.]+(?:\(\))?) ?[!=]= ?\1(?![\w.(\[])")
_CATCHES_A_BAD_VALUE = re.compile(r"(Base)?Exception|(Value|Runtime|Assertion|Arithmetic|FloatingPoint|LinAlg)Error")


def has_a_check(lines: list[str]) -> bool:
    """Whether the text seems to test for non-finite values, by a function or by `x != x`."""
    comparisons = (line for line in lines if "==" in line or "!=" in line)
    return bool(FINITENESS_CHECK.search("".join(lines))) or any(map(_SELF_COMPARISON.search, comparisons))


def lines_of(source: SourceFile, function: CodeType) -> list[str]:
    last = max((line for *_, line in function.co_lines() if line), default=0)
    return source.lines[max(0, function.co_firstlineno - 1) : last]


@functools.lru_cache(maxsize=4096)
def checked_by(statement: Statement) -> list[ast.expr]:
    """Returns the references that the statement tests for finiteness, or that the `if` on its own line does."""
    on_its_line = (each for each in statement.conditions if _last_line_of(each) == statement.line)
    nodes = [node for part in (*statement.expressions, *on_its_line) for node in ast.walk(part)]
    checks = list(filter(_is_a_check, nodes))
    # A comprehension's own variable has no value yet, so what it goes through stands for it.
    sources = [node.iter for node in nodes if checks and isinstance(node, ast.comprehension)]
    return [each for node in (*checks, *sources) for each in references(node)]


def _last_line_of(test: ast.expr) -> int:
    return max(getattr(node, "end_lineno", 0) or 0 for node in ast.walk(test))


def _is_a_check(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return ast.dump(node.left) == ast.dump(node.comparators[0])
    return isinstance(node, ast.Call) and bool(FINITENESS_CHECK.fullmatch(called_name(node)))


def may_hold_back(source: SourceFile, line: int) -> bool:
    """Whether the function around this line has an `if` that could keep it from the line, whatever that tests."""
    nodes = _in_the_function(source, line, "if")
    return any(
        isinstance(node, ast.If) and _can_hold_back(node, [line]) and not _is_the_main_guard(node) for node in nodes
    )


def _is_the_main_guard(node: ast.If) -> bool:
    return isinstance(node.test, ast.Compare) and getattr(node.test.left, "id", "") == "__name__"


def may_catch_a_bad_value(source: SourceFile, line: int) -> bool:
    """Whether the function around this line has a `try` that would go on after an error about a bad value."""
    handlers = (node for node in _in_the_function(source, line, "except") if isinstance(node, ast.ExceptHandler))
    return any(
        (each.type is None or _CATCHES_A_BAD_VALUE.search(ast.unparse(each.type)))
        and not isinstance(each.body[-1], ast.Raise)
        for each in handlers
    )


def ends_an_error(guard: ast.stmt) -> bool:
    """Whether the function goes on after an error under this guard, as it does not after `finally` or `raise`."""
    return not isinstance(guard, ast.Try) or any(not isinstance(each.body[-1], ast.Raise) for each in guard.handlers)


def lines_that_call_backward(source: SourceFile, line: int) -> set[int]:
    """Returns those of the function around this line."""
    calls = _in_the_function(source, line, "backward")
    return {call.lineno for call in calls if isinstance(call, ast.Call) and called_name(call) == "backward"}


def guard_on_a_check(source: SourceFile, line: int, updates: Collection[int]) -> ast.stmt | None:
    """Returns the `if` that a check under this line decides, if that can keep the function from these lines."""
    around = source.statements_around(line)
    for node in reversed(around):
        if isinstance(node, ast.If) and node.lineno <= line <= (node.test.end_lineno or 0):
            return node if _can_hold_back(node, updates) else _guard_on_a_flag(around, node, updates)
    is_a_flag = around and isinstance(around[-1], (ast.Assign, ast.AnnAssign, ast.AugAssign))
    return _guard_on_a_flag(around, around[-1], updates) if is_a_flag else None


def guard_on_an_error(source: SourceFile, line: int, updates: Collection[int]) -> ast.stmt | None:
    """Returns the `try` around this line, or the `if` that it decides, if that can keep the function from these."""
    around = source.statements_around(line)
    for node in reversed(around):
        if isinstance(node, ast.Try) and any(holds(each, line) for each in node.body):
            return node if _can_hold_back(node, updates) else _guard_on_a_flag(around, node, updates)
    return None


def passed_over(guard: ast.stmt, updates: Collection[int], then: ast.stmt | None) -> set[int]:
    """Returns those of the lines that are left out if this is the next statement after the guard, or none is."""
    inside = {line for line in updates if _is_under(guard, line)}
    later = {line for line in updates if line > (guard.end_lineno or 0)}
    if isinstance(then, LOOPS) and holds(then, guard.lineno):
        return inside | {line for line in later if holds(then, line)}
    return inside | {line for line in later if then is None or line < then.lineno}


def loops_around(source: SourceFile, line: int) -> list[ast.stmt]:
    """Returns the loops that hold the line in its function, the outermost first."""
    return [each for each in source.statements_around(line) if isinstance(each, LOOPS)]


def _in_the_function(source: SourceFile, line: int, word: str) -> Iterator[ast.AST]:
    """Yield the nodes of the function or the outermost statement around a line, if it has this word. That is slow."""
    for outermost in source.statements_around(line)[:1]:
        if re.search(rf"\b{word}\b", "".join(source.lines[outermost.lineno - 1 : outermost.end_lineno])):
            yield from ast.walk(outermost)


def _can_hold_back(node: ast.stmt, updates: Collection[int]) -> bool:
    return any(_is_under(node, line) for line in updates) or any(map(_is_an_exit, ast.walk(node)))


def _is_under(guard: ast.stmt, line: int) -> bool:
    """Whether the guard decides if the line's update runs. In `if isnan(update()): continue`, it has run already."""
    if isinstance(guard, ast.If) and line <= (guard.test.end_lineno or 0):
        return line == guard.body[0].lineno and not _is_an_exit(guard.body[0])
    return holds(guard, line)


def _is_an_exit(node: ast.AST) -> bool:
    is_a_call = isinstance(node, ast.Call) and called_name(node) in EXITS
    return is_a_call or isinstance(node, (ast.Continue, ast.Break, ast.Return, ast.Raise))


def _guard_on_a_flag(around: list[ast.stmt], setter: ast.stmt, updates: Collection[int]) -> ast.stmt | None:
    """Returns the first later `if` that tests a variable which this statement sets. One of a tuple is no flag."""
    assignments = (node for node in ast.walk(setter) if isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)))
    flags = {ast.unparse(each) for node in assignments for each in getattr(node, "targets", None) or [node.target]}  # type: ignore[union-attr]
    scope = around[0] if isinstance(around[0], (*FUNCTIONS, *LOOPS)) else setter
    later = (each for each in ast.walk(scope) if isinstance(each, ast.If) and each.lineno > (setter.end_lineno or 0))
    guards = (each for each in later if flags.intersection(_flags_in(each.test)) and _can_hold_back(each, updates))
    return min(guards, key=lambda guard: guard.lineno, default=None)


def _flags_in(test: ast.expr) -> Iterator[str]:
    """Yield what a condition takes for true or false, for None, or for an argument, and so not `x` of `x > 1`."""
    if isinstance(test, ast.BoolOp):
        parts = test.values
    elif isinstance(test, ast.UnaryOp):
        parts = [test.operand]
    elif isinstance(test, ast.Call):
        parts = [*test.args, getattr(test.func, "value", test.func)]
    elif isinstance(test, ast.Compare):
        parts = [test.left] if isinstance(test.ops[0], (ast.Is, ast.IsNot)) or _is_a_check(test) else []
    else:
        yield ast.unparse(test)
        return
    for part in parts:
        yield from _flags_in(part)
