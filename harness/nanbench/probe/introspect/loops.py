"""Reading from its source where a training loop lies, and whether it could have been left early."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from types import FrameType

from nanbench.probe.introspect.frames import Site
from nanbench.probe.source.statements import (
    EXITS,
    Statement,
    called_name,
    file_of,
    references,
    statement_in,
    syntax_tree,
)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.While)


def runs_to_its_end(stack: Sequence[Site]) -> bool:
    """Whether these calls are inside loops that nothing in their source can cut short."""
    blocks = [block for site in stack for block in _blocks_around(site)]
    loops = [block for block in blocks if isinstance(block, _LOOPS)]
    # A helper that raises or exits ends its caller's loop, and so can anything at all under a `try`.
    can_raise = any(isinstance(block, ast.Try) and block.handlers for block in blocks) or any(
        isinstance(node, ast.Raise) or (isinstance(node, ast.Call) and called_name(node) in EXITS)
        for block in blocks
        if isinstance(block, _FUNCTIONS) or block in loops
        for node in ast.walk(block)
    )
    return bool(loops) and not can_raise and not any(map(_can_be_left, loops))


def statements_up_to(frame: FrameType, current: Statement) -> list[Statement]:
    """Returns those of the frame's outermost loop, or else of its function, as they last ran before this one."""
    file, code = file_of(frame), frame.f_code
    loop = next((each for each in _blocks_around(Site(file, current.line, "")) if isinstance(each, _LOOPS)), None)
    first, last = (loop.lineno, loop.end_lineno or 0) if loop else (0, current.line)
    lines = sorted({line for *_, line in code.co_lines() if line and first <= line <= last} | {current.line})
    statements = dict.fromkeys(filter(None, (statement_in(file, line) for line in lines)))
    return sorted((each for each in statements if each.expressions), key=lambda each: each.line <= current.line)


def _blocks_around(site: Site) -> list[ast.AST]:
    """Returns the statements that hold the line, from its function inwards."""
    holds = (n for n in ast.walk(syntax_tree(site.file)) if isinstance(n, ast.stmt) and n.lineno <= site.line)
    blocks: list[ast.AST] = [node for node in holds if site.line <= (node.end_lineno or 0)]
    return blocks[max((index for index, node in enumerate(blocks) if isinstance(node, _FUNCTIONS)), default=0) :]


def _can_be_left(loop: ast.For | ast.While) -> bool:
    if isinstance(loop, ast.While):
        # It must only count, as `while step < steps` does, with no branch that can change the count.
        branches = (node for node in ast.walk(loop) if isinstance(node, ast.If))
        stores = (n for branch in branches for n in ast.walk(branch) if isinstance(getattr(n, "ctx", None), ast.Store))
        tested = set(map(ast.unparse, references(loop.test)))
        if not isinstance(loop.test, ast.Compare) or tested.intersection(map(ast.unparse, stores)):
            return True
    return any(isinstance(node, ast.Break) for node in _inside(loop, _LOOPS)) or any(
        isinstance(node, ast.Return) for node in _inside(loop, _FUNCTIONS)
    )


def _inside(parent: ast.AST, not_under: tuple[type, ...]) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(parent):
        if not isinstance(child, not_under):
            yield child
            yield from _inside(child, not_under)
