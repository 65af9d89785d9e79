"""Reading a scenario's answer key: the statements that its comments mark as `THE FAULT` and `THE FIX`."""

import ast
import io
import re
import textwrap
import tokenize
from collections.abc import Iterator
from pathlib import Path

from nanbench.evidence.origin import Excerpt
from nanbench.plugin.registry import Source
from nanbench.results.records import AnswerKey, MarkedStatement

_MARK = re.compile(r"#\s*THE (FAULT|FIX)\b[\s:.,]*(.*)")
_CONTEXT_LINES = 4


def read_answer_key(source: Source) -> AnswerKey:
    marked: dict[str, list[MarkedStatement]] = {"FAULT": [], "FIX": []}
    for file in (file for file in source.files() if file.suffix == ".py"):
        try:
            found = list(_marked_in(file, str(file.relative_to(source.location.parent))))
        except (SyntaxError, ValueError):  # not Python that can run, so no trial depends on it
            continue
        for kind, statement in found:
            marked[kind].append(statement)
    return AnswerKey(faults=marked["FAULT"], fixes=marked["FIX"])


def _marked_in(file: Path, name: str) -> Iterator[tuple[str, MarkedStatement]]:
    """Yield a file's marked statements. A comment marks the statement that it is beside or within, or else the next."""
    with tokenize.open(file) as opened:
        text = opened.read()
    if not _MARK.search(text):
        return
    nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments = {token.start[0]: token for token in tokens if token.type == tokenize.COMMENT}
    with_marks = text.removesuffix("\n").split("\n")
    lines = list(with_marks)
    marks = {number: mark for number, comment in comments.items() if (mark := _MARK.match(comment.string))}
    for number in marks:
        lines[number - 1] = lines[number - 1][: comments[number].start[1]].rstrip()
    for number, mark in marks.items():
        spans = sorted((node.lineno, _last_line(node)) for node in nodes if _last_line(node) >= number)
        if spans:
            first, last = spans[0]
            start = max(1, first - _CONTEXT_LINES)
            excerpt = Excerpt(
                name, first, _function(nodes, first), start, with_marks[start - 1 : last + _CONTEXT_LINES]
            )
            code = textwrap.dedent("\n".join(lines[first - 1 : last]))
            yield mark[1], MarkedStatement(excerpt=excerpt, last_line=last, code=code, note=mark[2].strip())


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
