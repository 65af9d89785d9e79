"""The index of source files: the text of each as it ran, though the user may have edited it, and its statements."""

from __future__ import annotations

import ast
import gc
import linecache
import re
import sysconfig
import warnings
from bisect import bisect_right
from collections import deque
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

from nanbench.evidence.swallowed import Swallow
from nanbench.probe.source.statements import Statement, negated

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.While)
OWN_FOLDER = f"{Path(__file__).parents[2]}/"
_OF_PYTHON_OR_OURS = ("<", f"{sysconfig.get_path('stdlib')}/", OWN_FOLDER)


class SourceFile:
    """One version of a file, which is parsed once, and only if that is needed."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._indexed: set[ast.AST] = set()
        self._by_line: dict[int, Statement] = {}
        self._answers: dict[int, Statement | None] = {}

    def line(self, number: int) -> str:
        """Returns one line without its indentation, or "" if there is no such line."""
        return "".join(self.lines[max(0, number - 1) : number]).strip()

    @cached_property
    def tree(self) -> ast.Module:
        """The parsed source, which is empty if it cannot be had. It must not be changed."""
        # A finaliser could begin another parse, on which some Pythons raise SystemError (CPython's gh-106905).
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse("".join(self.lines))
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])
        finally:
            if was_collecting:
                gc.enable()

    def statement_on(self, line: int) -> Statement | None:
        """Returns the innermost statement on the line. A function is indexed only once a line of it is asked for."""
        if line not in self._answers:
            functions = (block[-1] for block in self.blocks_to(line) if isinstance(block[-1], FUNCTIONS))
            for scope in (self.tree, *functions):
                if scope not in self._indexed:
                    self._index(scope)
                    self._indexed.add(scope)
            self._answers[line] = self._by_line.get(line)
        return self._answers[line]

    def _index(self, scope: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        by_line = self._by_line
        pending: deque[tuple[ast.AST, tuple[ast.expr, ...]]] = deque((node, ()) for node in scope.body)
        while pending:
            node, conditions = pending.popleft()
            # Of `if test: continue` on one line, only the test has anything to read.
            is_bare = isinstance(node, (ast.Break, ast.Continue, ast.Pass)) and node.lineno in by_line
            if isinstance(node, ast.stmt) and not is_bare:
                before = by_line.get(node.lineno)
                earlier = before.parts if before and not hasattr(before.node, "body") else ()
                statement = Statement(node, conditions, earlier)
                last = statement.last_line if hasattr(node, "body") else node.end_lineno or statement.last_line
                by_line.update(dict.fromkeys(range(statement.line, last + 1), statement))
            if isinstance(node, ast.If):
                pending.extend((child, (node.test,)) for child in node.body)
                pending.extend((child, (negated(node.test),)) for child in node.orelse)
            elif not isinstance(node, FUNCTIONS):
                pending.extend((child, ()) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))

    def blocks_to(self, line: int) -> list[list[ast.stmt]]:
        """Returns each block that holds the line, the outermost first, as far as its statement that holds it."""
        blocks, candidates = [], [self.tree.body]
        while block := next(filter(None, (_as_far_as(each, line) for each in candidates)), None):
            blocks.append(block)
            parts = [block[-1], *getattr(block[-1], "handlers", ()), *getattr(block[-1], "cases", ())]
            candidates = [getattr(part, name, []) for part in parts for name in ("body", "orelse", "finalbody")]
        return blocks

    def statements_around(self, line: int) -> list[ast.stmt]:
        """Returns the statements that hold the line, from its function inwards."""
        around = [block[-1] for block in self.blocks_to(line)]
        return around[max((depth for depth, node in enumerate(around) if isinstance(node, FUNCTIONS)), default=0) :]

    def feeds_back(self, name: str) -> bool:
        """Whether a statement gives this variable or attribute a value that it computes from the old one."""
        targets = (target for each in self._mentioning(name) for target in each.updated)
        references = (ast.unparse(each).partition("[")[0].removesuffix(".data") for each in targets)
        return any(each.rpartition(".")[2] == name for each in references)

    def assignments_to(self, name: str) -> list[Statement]:
        """Returns the statements that assign to this variable, attribute or key."""
        target = re.compile(rf"(^|\.|\['){re.escape(name)}('\])?(\[.*\])?$")
        return [each for each in self._mentioning(name) if any(map(target.search, map(ast.unparse, each.writes)))]

    def _mentioning(self, name: str) -> set[Statement]:
        word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
        numbers = (number for number, line in enumerate(self.lines, 1) if name in line and word.search(line))
        return set(filter(None, map(self.statement_on, numbers)))


_files: dict[str, SourceFile] = {}


def source_of(filename: str) -> SourceFile:
    """Returns the file as it was when it was last run, or else when it was first asked for."""
    if filename not in _files:
        _files[filename] = SourceFile(linecache.getlines(filename))
    return _files[filename]


def file_of(frame: FrameType) -> str:
    """Returns a frame's source file. cloudpickle, which sends code to workers, keeps its name only in the globals."""
    file = frame.f_code.co_filename
    return str(frame.f_globals.get("__file__", file)) if file == "<dynamic-code>" else file


def statement_at(frame: FrameType, line: int | None = None) -> Statement | None:
    return source_of(file_of(frame)).statement_on(line or frame.f_lineno)


def statement_in(filename: str, line: int) -> Statement | None:
    return source_of(filename).statement_on(line)


def holds(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _as_far_as(block: list[ast.stmt], line: int) -> list[ast.stmt]:
    """Returns the block up to its last statement that holds the line, or nothing if none does."""
    end = bisect_right(block, line, key=lambda node: node.lineno)
    return block[:end] if end and holds(block[end - 1], line) else []


def remember(filename: str) -> None:
    """Keep the text that the file has now, because it is about to run."""
    linecache.checkcache(filename)
    lines = linecache.getlines(filename)
    if filename not in _files or _files[filename].lines != lines:
        _files[filename] = SourceFile(lines)


def is_installed(filename: str) -> bool:
    return "/site-packages/" in filename or "/dist-packages/" in filename


def may_be_the_users(filename: str) -> bool:
    """Whether the file is not installed, and is no part of Python or of nanbench, by its name alone."""
    return not (filename.startswith(_OF_PYTHON_OR_OURS) or is_installed(filename))


def remember_what_runs(code: Any) -> None:
    """Remember the file of a module's code as it is run or imported, if it may be the user's."""
    if getattr(code, "co_name", "") == "<module>" and may_be_the_users(code.co_filename):
        with Swallow():  # it would be raised in the script's own import
            remember(code.co_filename)


def remember_again() -> None:
    """Read anew every file that is known, since a notebook may have reloaded any of them."""
    for filename in list(_files):
        remember(filename)
