"""Python source with an operand marked, as coloured HTML or as columns."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup, escape
from pygments import token
from pygments.lexers.python import PythonLexer

from nanbench.evidence.operations import operation_named
from nanbench.evidence.origin import Excerpt, Origin

_COLOURS = {
    "comment": token.Comment,
    "string": token.String,
    "number": token.Number,
    "keyword": token.Keyword,
    "word": token.Operator.Word,
    "defined": token.Name.Function,
    "builtin": token.Name.Builtin,
}
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# What the meter adds to an expression's text to name a part of its value.
_PART = re.compile(r"(\[\d+\]|\.\w+)$")


class _Token(NamedTuple):
    row: int
    column: int
    colour: str
    text: str


class SourceLine(NamedTuple):
    number: int
    html: Markup
    is_hit: bool
    indent: int


def coloured(line: str) -> Markup:
    return _html(_tokens(line, 0))


def source_lines(excerpt: Excerpt, operand: str = "", origin: Origin | None = None) -> list[SourceLine]:
    """Returns the excerpt without its common indent or blank edges.

    The operand is marked in the statement at the excerpt's line. If the origin is on that line, the operand is
    looked for within the origin's expression, which is marked itself when there is no such operand.
    """
    lines = textwrap.dedent("\n".join(excerpt.lines)).split("\n")
    rows = [_tokens(line, row) for row, line in enumerate(lines)]
    hit, marked = excerpt.line - excerpt.first_line, _marked(rows, excerpt, operand, origin)
    filled = [row for row, line in enumerate(lines) if line.strip() or row == hit] or [0]
    shown = range(filled[0], filled[-1] + 1)
    indents = [len(line) - len(line.lstrip()) for line in lines]
    return [
        SourceLine(excerpt.first_line + row, _with_mark(rows[row], marked), row == hit, indents[row]) for row in shown
    ]


def marked_line(excerpt: Excerpt, operand: str, origin: Origin | None) -> tuple[int, str, int, int]:
    """Returns the number and text of the line that `source_lines` marks, and the columns of the mark or of its code."""
    lines = [line.strip().expandtabs(1) for line in excerpt.lines]
    rows = [_tokens(line, row) for row, line in enumerate(lines)]
    marked = _marked(rows, excerpt, operand, origin) or _statement(rows[excerpt.line - excerpt.first_line :])
    if not marked:
        return excerpt.line, excerpt.text, 0, len(excerpt.text)
    first, last = marked[0], max(each for each in marked if each.row == marked[0].row)
    return excerpt.first_line + first.row, lines[first.row], first.column, last.column + len(last.text)


def _marked(rows: list[list[_Token]], excerpt: Excerpt, operand: str, origin: Origin | None) -> list[_Token]:
    statement = _statement(rows[excerpt.line - excerpt.first_line :])
    origin = origin if origin and (origin.file, origin.line) == (excerpt.file, excerpt.line) else None
    operation = _find(statement, origin.expression) if origin else []
    is_divisor = origin is not None and operation_named(origin.op).fault == "division"
    return (
        _find(operation, operand, is_divisor)
        or _find(statement, operand)
        or _find(statement, _PART.sub("", operand))
        or operation
    )


def _tokens(line: str, row: int) -> list[_Token]:
    """Returns the tokens of one line, which is read alone because an excerpt may begin inside a string."""
    return [
        _Token(
            row,
            column,
            next((name for name, kinds in _COLOURS.items() if token.is_token_subtype(kind, kinds)), ""),
            text,
        )
        for column, kind, text in _lexer().get_tokens_unprocessed(line)
    ]


@functools.cache
def _lexer() -> PythonLexer:
    return PythonLexer()


def _statement(rows: Sequence[list[_Token]]) -> list[_Token]:
    """Returns the tokens up to the end of the first row that leaves no bracket open, without spaces or comments."""
    found, depth = [], 0
    for row in rows:
        found += [each for each in row if each.text.strip() and each.colour != "comment"]
        depth += sum(_DEPTHS.get(each.text, 0) for each in row if not each.colour)
        if depth <= 0 and not "".join(each.text for each in row).rstrip().endswith("\\"):
            break
    return found


def _find(tokens: list[_Token], expression: str, last: bool = False) -> list[_Token]:
    """Returns the tokens that spell the expression, other than as an attribute of something else."""
    wanted = [_spelling(each) for each in _statement([_tokens(expression, 0)])]
    spelled = [_spelling(each) for each in tokens]
    starts = [
        start
        for start in range(len(tokens))
        if wanted and spelled[start : start + len(wanted)] == wanted and spelled[start - 1 : start] != [("", ".")]
    ]
    return tokens[starts[-1 if last else 0] :][: len(wanted)] if starts else []


def _spelling(each: _Token) -> tuple[str, object]:
    """Returns a token in a form that survives `ast.unparse`, which respells stored numbers and quotes."""
    if each.colour == "number":
        with contextlib.suppress(ValueError):
            return "number", float(each.text)
    return "string" if each.colour == "string" else "", each.text.replace("'", '"')


def _with_mark(row: list[_Token], marked: list[_Token]) -> Markup:
    runs = itertools.groupby(row, key=lambda each: bool(marked) and marked[0] <= each <= marked[-1])
    return Markup().join(
        Markup("<mark>{}</mark>" if is_marked else "{}").format(_html(list(run))) for is_marked, run in runs
    )


def _html(tokens: list[_Token]) -> Markup:
    span = Markup('<span class="{}">{}</span>')
    return Markup().join(span.format(each.colour, each.text) if each.colour else escape(each.text) for each in tokens)
