"""Reading a script's guards from its source.

A guard is an `if` that tests for non-finite values, or a `try`, which can keep the running code from its update.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Collection, Iterator
from types import CodeType

from nanbench.probe.source.expressions import called_name, is_an_ordering
from nanbench.probe.source.index import FUNCTIONS, LOOPS, SourceFile, holds
from nanbench.probe.source.statements import EXITS, Statement, references

FINITENESS_CHECK = re.compile(r"\b(is|has|contains)_?(nan|inf|finite)\b")
_SELF_COMPARISON = re.compile(r"(?<![\w.])([\w.]+(?:\(\))?) ?[!=]= ?\1(?![\w.(\[])")
_CATCHES_A_BAD_VALUE = re.compile(r"(Base)?Exception|(Value|Runtime|Assertion|Arithmetic|FloatingPoint|LinAlg)Error")


# Checks.


def has_a_check(lines: list[str]) -> bool:
    """Whether the text seems to test for non-finite values, by a function or by `x != x`."""
    comparisons = (line for line in lines if "==" in line or "!=" in line)
    return bool(FINITENESS_CHECK.search("".join(lines))) or any(map(_SELF_COMPARISON.search, comparisons))


@functools.lru_cache(maxsize=1024)
def has_a_check_anywhere(source: SourceFile) -> bool:
    return has_a_check(source.lines)


def lines_of(source: SourceFile, function: CodeType) -> list[str]:
    last = max((line for *_, line in function.co_lines() if line), default=0)
    return source.lines[max(0, function.co_firstlineno - 1) : last]


@functools.lru_cache(maxsize=4096)
def checked_by(statement: Statement) -> list[ast.expr]:
    """Returns the references that the statement tests for finiteness, or that the `if` on its own line does."""
    nodes = _nodes_on_the_line(statement)
    checks = list(filter(_is_a_check, nodes))
    # A comprehension's own variable has no value yet, so what it goes through stands for it.
    sources = [node.iter for node in nodes if checks and isinstance(node, ast.comprehension)]
    return [each for node in (*checks, *sources) for each in references(node)]


@functools.lru_cache(maxsize=4096)
def bounded_by(statement: Statement) -> list[ast.expr]:
    """Returns the references that are compared on the statement's line, as in `if loss < 100`, which NaN fails."""
    return [each for node in _nodes_on_the_line(statement) if is_an_ordering(node) for each in references(node)]


def _nodes_on_the_line(statement: Statement) -> list[ast.AST]:
    on_its_line = (each for each in statement.conditions if _last_line_of(each) == statement.line)
    return [node for part in (*statement.expressions, *on_its_line) for node in ast.walk(part)]


def _last_line_of(test: ast.expr) -> int:
    return max(getattr(node, "end_lineno", 0) or 0 for node in ast.walk(test))


def _is_a_check(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return ast.dump(node.left) == ast.dump(node.comparators[0])
    return isinstance(node, ast.Call) and bool(FINITENESS_CHECK.fullmatch(called_name(node)))


# Whether a function may have a guard.


@functools.lru_cache(maxsize=1024)
def conditions_on(source: SourceFile, line: int) -> list[ast.expr]:
    """Returns the test of each `if` that could keep its function from this line, or change what the line is given."""
    branches = (node for node in _in_the_function(source, line, "if") if isinstance(node, ast.If))
    deciding = (each for each in branches if _can_hold_back(each, [line]) or replaces_what_it_checks(each))
    return [each.test for each in deciding if "__name__" not in ast.unparse(each.test)]


@functools.lru_cache(maxsize=1024)
def may_catch_a_bad_value(source: SourceFile, line: int) -> bool:
    """Whether the function around this line has a `try` that would go on after an error about a bad value."""
    handlers = (node for node in _in_the_function(source, line, "except") if isinstance(node, ast.ExceptHandler))
    return any(
        (each.type is None or _CATCHES_A_BAD_VALUE.search(ast.unparse(each.type)))
        and not isinstance(each.body[-1], ast.Raise)
        for each in handlers
    )


def lines_that_may_learn(source: SourceFile, line: int, losses: Collection[str]) -> set[int]:
    """Returns the lines of a function, from this one on, that call backward() or give a call one of these losses."""
    calls = (node for node in _in_the_function(source, line) if isinstance(node, ast.Call) and node.lineno >= line)
    return {
        call.lineno
        for call in calls
        if called_name(call) == "backward" or (call.lineno > line and set(losses) & set(map(ast.unparse, call.args)))
    }


def _in_the_function(source: SourceFile, line: int, word: str = "") -> Iterator[ast.AST]:
    """Yield the nodes of the function or the outermost statement around a line, if it has this word. That is slow."""
    for outermost in source.statements_around(line)[:1]:
        if re.search(rf"\b{word}\b", "".join(source.lines[outermost.lineno - 1 : outermost.end_lineno])):
            yield from ast.walk(outermost)


# Which guard a bad value has come to.


def guard_on_a_check(source: SourceFile, line: int, updates: Collection[int]) -> ast.stmt | None:
    """Returns the `if` that a check under this line decides, if that can keep the function from these lines."""
    around = source.statements_around(line)
    for node in reversed(around):
        if isinstance(node, ast.If) and node.lineno <= line <= (node.test.end_lineno or 0):
            is_a_guard = _can_hold_back(node, updates) or replaces_what_it_checks(node)
            return node if is_a_guard else _guard_on_a_flag(around, node, updates)
    return _guard_on_a_flag(around, around[-1], updates) if around else None


def guard_on_an_error(source: SourceFile, line: int, updates: Collection[int]) -> ast.stmt | None:
    """Returns the `try` around this line, or the `if` that it decides, if that can keep the function from these."""
    around = source.statements_around(line)
    for node in reversed(around):
        if isinstance(node, ast.Try) and any(holds(each, line) for each in node.body):
            return node if _can_hold_back(node, updates) else _guard_on_a_flag(around, node, updates)
    return None


def _guard_on_a_flag(around: list[ast.stmt], setter: ast.stmt, updates: Collection[int]) -> ast.stmt | None:
    """Returns the first later `if` that tests a variable which this statement sets. One of a tuple is no flag."""
    flags = _assigned_in(setter)
    # Any use of `ok = isfinite(x)` is a use of the check, whereas a call may have made a check for its own ends.
    is_the_check = isinstance(setter, ast.Assign) and _is_only_a_check(setter.value)
    scope = around[0] if flags and isinstance(around[0], (*FUNCTIONS, *LOOPS)) else setter
    later = (each for each in ast.walk(scope) if isinstance(each, ast.If) and each.lineno > (setter.end_lineno or 0))
    guards = (
        each
        for each in later
        if flags.intersection(map(ast.unparse, references(each.test) if is_the_check else _flags_in(each.test)))
        and _can_hold_back(each, updates)
    )
    return min(guards, key=lambda guard: guard.lineno, default=None)


def _is_only_a_check(value: ast.expr) -> bool:
    """Whether the value is made of a check's result, and is not what the check selects, as `x[isfinite(x)]` is."""
    nodes = list(ast.walk(value))
    selects = any(
        isinstance(node, (ast.Subscript, ast.IfExp)) and any(map(_is_a_check, ast.walk(node))) for node in nodes
    )
    fills = any(isinstance(node, ast.Call) and called_name(node) in ("where", "masked_fill") for node in nodes)
    return any(map(_is_a_check, nodes)) and not (selects or fills)


def _assigned_in(statement: ast.stmt) -> set[str]:
    targets: list[ast.expr] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Assign):
            targets += node.targets
        elif isinstance(node, (ast.AnnAssign, ast.AugAssign)):
            targets.append(node.target)
    return set(map(ast.unparse, targets))


def _flags_in(test: ast.expr) -> Iterator[ast.expr]:
    """Yield what a condition takes for true or false, for None, or for an argument, and so not `x` of `x > 1`."""
    parts: list[ast.expr] = []
    if isinstance(test, ast.BoolOp):
        parts = test.values
    elif isinstance(test, ast.UnaryOp):
        parts = [test.operand]
    elif isinstance(test, ast.Call):
        parts = [*test.args, getattr(test.func, "value", test.func)]
    elif isinstance(test, ast.Compare) and (isinstance(test.ops[0], (ast.Is, ast.IsNot)) or _is_a_check(test)):
        parts = [test.left, *([test.left.value] if isinstance(test.left, ast.Attribute) else [])]
    else:
        yield test
    for part in parts:
        yield from _flags_in(part)


# What a guard does.


def replaces_what_it_checks(guard: ast.stmt) -> bool:
    """Whether the guard is like `if isnan(loss): loss = zero`, after which the update is still taken."""
    if not isinstance(guard, ast.If) or any(map(_is_an_exit, ast.walk(guard))):
        return False
    checked = {ast.unparse(each) for node in ast.walk(guard.test) if _is_a_check(node) for each in references(node)}
    return bool(checked) and not checked.isdisjoint(_assigned_in(guard))


def ends_an_error(guard: ast.stmt) -> bool:
    """Whether the function goes on after an error under this guard, as it does not after `finally` or `raise`."""
    return not isinstance(guard, ast.Try) or any(not isinstance(each.body[-1], ast.Raise) for each in guard.handlers)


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
