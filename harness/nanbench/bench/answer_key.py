"""Reading a scenario's answer key: statements marked `THE FAULT` and `THE FIX`, and named lines of pinned packages."""

import ast
import io
import re
import textwrap
import tokenize
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nanbench.errors import InputError
from nanbench.evidence.origin import Excerpt
from nanbench.plugin.command import Command
from nanbench.plugin.registry import Plugin, Source
from nanbench.plugin.terms import BASELINE
from nanbench.results.records import AnswerKey, MarkedStatement

_MARK = re.compile(r"#\s*THE (FAULT|FIX)\b[\s:.,]*(.*)")
_CONTEXT_LINES = 4


def read_answer_key(source: Source) -> AnswerKey:
    return _marked_in(source.files(), source.location.parent)


def read_key_of_a_command(plugin: Plugin, settings: Mapping[str, Any], folder: Path) -> AnswerKey:
    """Returns the marks in the scenario's own files that lie in the command's folder, and the lines that it names."""
    scenario = plugin.scenario
    marked = _marked_in((file for file in plugin.source.files() if file.is_relative_to(folder)), folder)
    fix = next((variant.name for variant in scenario.variants if variant.role == "fix"), BASELINE)
    before, after = (scenario.config_for(variant, settings) for variant in (BASELINE, fix))
    # The numbers are those of the declared releases, and mean nothing in others.
    faults, fixes = ((), ()) if "packages" in settings else (scenario.fault_lines, scenario.fix_lines)
    return AnswerKey(
        faults=[*marked.faults, *(_in_a_package(line, before) for line in faults)],
        fixes=[*marked.fixes, *(_in_a_package(line, after) for line in fixes)],
    )


def _marked_in(files: Iterable[Path], root: Path) -> AnswerKey:
    """A comment marks the statement that it is beside or within, or else the next."""
    marked: dict[str, list[MarkedStatement]] = {"FAULT": [], "FIX": []}
    for file in (file for file in files if file.suffix == ".py"):
        try:
            if b"THE F" not in file.read_bytes():
                continue
            module = _Module(file, str(file.relative_to(root)))
        except (SyntaxError, ValueError):  # not Python that can run, so no trial depends on it
            continue
        for number, mark in module.marks.items():
            if statement := module.statement_at(number, mark[2].strip()):
                marked[mark[1]].append(statement)
    return AnswerKey(faults=marked["FAULT"], fixes=marked["FIX"])


def _in_a_package(line: str, config: Command) -> MarkedStatement:
    name, _, number = line.rpartition(":")
    file = next((pin.folder / name for pin in config.pins if (pin.folder / name).is_file()), None)
    if file is None:
        raise InputError(f"its answer key names {name}, which none of the pinned packages has")
    statement = _Module(file, name).statement_at(int(number))
    if not (statement and statement.holds(name, int(number))):
        raise InputError(f"its answer key names {line}, where there is no statement")
    return statement


class _Module:
    """One Python file's statements and marks."""

    def __init__(self, file: Path, name: str) -> None:
        with tokenize.open(file) as opened:
            text = opened.read()
        self._name, self._lines = name, text.removesuffix("\n").split("\n")
        self._nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        comments = {token.start[0]: token for token in tokens if token.type == tokenize.COMMENT}
        self.marks = {number: mark for number, comment in comments.items() if (mark := _MARK.match(comment.string))}
        self._unmarked = list(self._lines)
        for number in self.marks:
            self._unmarked[number - 1] = self._lines[number - 1][: comments[number].start[1]].rstrip()

    def statement_at(self, number: int, note: str = "") -> MarkedStatement | None:
        """Returns the statement that has this line, or else the next one."""
        spans = sorted((node.lineno, _last_line(node)) for node in self._nodes if _last_line(node) >= number)
        if not spans:
            return None
        first, last = spans[0]
        start = max(1, first - _CONTEXT_LINES)
        shown = self._lines[start - 1 : last + _CONTEXT_LINES]
        excerpt = Excerpt(self._name, first, _function(self._nodes, first), start, shown)
        code = textwrap.dedent("\n".join(self._unmarked[first - 1 : last]))
        return MarkedStatement(excerpt=excerpt, last_line=last, code=code, note=note)


def _last_line(node: ast.stmt) -> int:
    """Returns the line on which a statement ends, not counting any block that it opens."""
    if not any(isinstance(child, ast.stmt | ast.match_case) for child in ast.iter_child_nodes(node)):
        return node.end_lineno or node.lineno
    header = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
    return max([node.lineno, *(child.end_lineno or 0 for child in header)])


def _function(nodes: list[ast.stmt], line: int) -> str:
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    around = [(node.lineno, node.name) for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
    return max(around, default=(0, "<module>"))[1]
