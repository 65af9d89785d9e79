"""`PythonDraft`, which changes a Python file by its syntax tree and keeps its formatting."""

from __future__ import annotations

import ast
import symtable
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import count
from typing import Literal, NamedTuple

from nanbench.edits.draft import Draft
from nanbench.probe.source.expressions import OPERATORS, called_name
from nanbench.probe.source.index import FUNCTIONS, SourceFile
from nanbench.probe.source.plan import Callee
from nanbench.probe.source.statements import Statement

Library = Literal["torch", "numpy", "python"]
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.ListComp)
_OF_THEIR_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_USUAL_NAMES = {"numpy": "np"}
_LIBRARIES = ("torch", "numpy", "math", "scipy", "pandas")


class Application(NamedTuple):
    """An operation in the source, however it is spelled. A method's receiver is its first operand."""

    name: str
    operands: list[ast.expr]


class PythonDraft(Draft):
    @cached_property
    def _file(self) -> _ParsedFile:
        return _parsed(tuple(self.lines))

    @property
    def source(self) -> SourceFile:
        return self._file.source

    @property
    def is_valid(self) -> bool:
        return _is_python(self.edited.encode(errors="replace").decode())

    # Reading.

    def statement_at(self, line: int) -> Statement | None:
        statement = self.source.statement_on(line)
        if statement:
            statement.resolve(self._callee)
        return statement

    def nodes_at(self, line: int) -> list[ast.expr]:
        """Returns the expressions of the statement at a line, the outermost first."""
        statement = self.statement_at(line)
        return [node for part in (statement.expressions if statement else ()) for node in _walk(part)]

    def spelled(self, line: int, text: str) -> list[ast.expr]:
        """Returns the statement's expressions that the evidence would quote in this way, if they are all alike."""
        nodes = [node for node in self.nodes_at(line) if is_spelled(node, text)]
        return nodes if len({*map(ast.unparse, nodes)}) == 1 else []

    def application(self, node: ast.AST | None) -> Application:
        if isinstance(node, ast.Call):
            callee = self._callee(node)
            return Application(callee.operation, callee.operands_in(node))
        if isinstance(node, ast.BinOp):
            return Application(OPERATORS.get(type(node.op), ""), [node.left, node.right])
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return Application("neg", [node.operand])
        return Application("", [])

    def parent(self, node: ast.AST) -> ast.AST:
        return self._file.parents[node]

    def enclosing(self, node: ast.AST, kinds: tuple[type, ...] = FUNCTIONS) -> ast.AST:
        """Returns the nearest node of these kinds around a node, or else the module."""
        while node in self._file.parents and not isinstance(node := self._file.parents[node], kinds):
            pass
        return node

    def is_in_its_statements_scope(self, node: ast.AST) -> bool:
        """Whether a statement that is put just before the node's would see the same variables, as often."""
        around = self.enclosing(node, (ast.stmt, *_OF_THEIR_OWN_SCOPE))
        return isinstance(around, ast.stmt) and not hasattr(around, "body")

    def value_of(self, node: ast.expr) -> ast.expr:
        """Returns what a variable was assigned, if an earlier statement of a block around it surely did that."""
        if not (isinstance(node, ast.Name) and self.is_in_its_statements_scope(node)):
            return node
        for block in reversed(self.source.blocks_to(node.lineno)):
            for each in reversed(block[:-1]):
                is_plain = isinstance(each, ast.Assign) and [*map(ast.unparse, each.targets)] == [node.id]
                if isinstance(each, ast.Assign) and is_plain and self.enclosing(each) is self.enclosing(node):
                    return each.value if self.is_unchanged(node.id, each.end_lineno or 0, node) else node
        return node

    def is_unchanged(self, name: str, after: int, use: ast.expr) -> bool:
        """Whether nothing can assign to a variable between the end of a line and a use of it."""
        last = use.lineno - 1
        for each in self.source.statements_around(use.lineno):
            if isinstance(each, (ast.For, ast.While)) and each.lineno > after:  # its later lines come round too
                last = max(last, each.end_lineno or 0)
        names = (each for each in ast.walk(self.enclosing(use)) if isinstance(each, ast.Name) and each.id == name)
        return not any(after < each.lineno <= last and self._is_assigned(each) for each in names)

    def code(self, node: ast.expr) -> str:
        """Returns an expression as it is written, fit to be an argument."""
        text = self.text[slice(*self._range(node))]
        return f"({text})" if "\n" in text or isinstance(node, (ast.NamedExpr, ast.Yield)) else text

    def atom(self, node: ast.expr) -> str:
        """Returns an expression as it is written, fit to have a method called on it."""
        text = self.text[slice(*self._range(node))]
        return text if isinstance(node, _ATOMS) else f"({text})"

    def clamped(self, node: ast.expr, library: Library | None, low: str = "", high: str = "") -> str:
        """Returns an expression within bounds. With no library, it is for either a tensor or an array."""
        code = self.code(node)
        if library == "python":
            code = f"{self.builtin('max')}({code}, {low})" if low else code
            return f"{self.builtin('min')}({code}, {high})" if high else code
        if library == "numpy":
            function = "clip" if low and high else "maximum" if low else "minimum"
            return f"{self.module('numpy')}.{function}({code}, {', '.join(filter(None, (low, high)))})"
        bounds = f"{low}, {high}" if low and high else f"min={low}" if low else f"max={high}"
        return f"{self.atom(node)}.{'clamp' if library else 'clip'}({bounds})"

    # Naming what is in scope.

    def is_of_a_library(self, node: ast.expr) -> bool:
        """Whether an expression names something in torch, numpy or the like."""
        return self._meaning(node).partition(".")[0] in _LIBRARIES

    def module(self, name: str) -> str:
        """Returns how the file names a module, and imports it if the file has not."""
        for package in (name, *(name.rsplit(".", parts)[0] for parts in range(1, name.count(".") + 1))):
            for alias, meaning in _imports(self.source.tree.body).items():
                if meaning == package and alias not in self._file.variables:
                    return alias + name.removeprefix(package)
        package = name.partition(".")[0]
        alias = _USUAL_NAMES.get(package, package)
        if self._file.imports.get(alias) != package or alias in self._file.variables:
            alias = self.new_name(alias)
        body = self.source.tree.body
        opening = next(each for each in body if not (_is_an_import(each) or _is_a_docstring(each)))
        after = max((each.end_lineno or 0 for each in body[: body.index(opening)]), default=0)
        first = min(each.lineno for each in (opening, *getattr(opening, "decorator_list", ())))
        self.insert_line(after + 1 if after else first, f"import {package}{'' if alias == package else f' as {alias}'}")
        return alias + name.removeprefix(package)

    def builtin(self, name: str) -> str:
        is_shadowed = name in self._file.variables or name in self._file.imports
        return f"{self.module('builtins')}.{name}" if is_shadowed else name

    def new_name(self, wanted: str) -> str:
        used = {node.id for node in self._file.parents if isinstance(node, ast.Name)}
        used.update(self._file.variables, self._file.imports)
        names = (f"{wanted}{number if number > 1 else ''}" for number in count(1))
        return next(name for name in names if name not in used)

    # Changing.

    def replace(self, node: ast.expr, code: str) -> None:
        """Put other code in an expression's place, with brackets only where it needs them."""
        (start, end), parent = self._range(node), self.parent(node)
        is_an_operand = isinstance(parent, (ast.BinOp, ast.UnaryOp, ast.Await)) or (
            isinstance(parent, (ast.Attribute, ast.Subscript, ast.Starred)) and parent.value is node
        )
        if is_an_operand:
            if self.text[start - 1 : start] + self.text[end : end + 1] == "()" and node.lineno == node.end_lineno:
                start, end = start - 1, end + 1
            new = ast.parse(f"({code.encode(errors='replace').decode()})", mode="eval").body
            is_bare = isinstance(new, _ATOMS) or (isinstance(parent, ast.BinOp) and isinstance(new, ast.Constant))
            code = code if is_bare else f"({code})"
        self.replace_range(start, end, code)

    def rename_attribute(self, node: ast.Attribute, name: str) -> None:
        end = self._range(node)[1]
        self.replace_range(end - len(node.attr), end, name)

    def surround(self, node: ast.expr, before: str, after: str) -> None:
        start, end = self._range(node)
        self.replace_range(start, start, before)
        self.replace_range(end, end, after)

    def add_keyword(self, call: ast.Call, keyword: str) -> None:
        arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        if arguments:
            end = max(self._range(each)[1] for each in arguments)
            if self.text[end : self._range(call)[1]].count(")") == 1:  # or the last one has brackets of its own
                self.replace_range(end, end, f", {keyword}")
                return
        end = self._range(call)[1] - 1
        self.replace_range(end, end, f"{', ' if arguments else ''}{keyword}")

    def add_statement(self, beside: ast.AST, code: str, is_before: bool = False) -> None:
        """Add a statement next to the simple statement that holds a node."""
        statement = self.enclosing(beside, (ast.stmt,))
        assert isinstance(statement, ast.stmt) and statement.end_lineno
        (start, end), indent = self._range(statement), self._indent_of(statement)
        if indent is None:
            at = start if is_before else end
            self.replace_range(at, at, f"{code}; " if is_before else f"; {code}")
        else:
            self.insert_line(statement.lineno if is_before else statement.end_lineno + 1, indent + code)

    def put_under(self, statement: ast.stmt, header: str) -> bool:
        """Make a statement of one line the block of a header such as `if x:`. Returns whether that could be done."""
        indent = self._indent_of(statement)
        if indent is None or statement.lineno != statement.end_lineno or hasattr(statement, "body"):
            return False
        start = self._range(statement)[0]
        self.insert_line(statement.lineno, indent + header)
        self.replace_range(start, start, "\t" if "\t" in indent else "    ")
        return True

    def _indent_of(self, statement: ast.stmt) -> str | None:
        """Returns a simple statement's indentation, or None if it shares a line with another."""
        start, end = self._range(statement)
        indent = self.text[self.position(statement.lineno) : start]
        rest = self.text[end : self.position((statement.end_lineno or 0) + 1)]
        return None if indent.strip() or rest.strip().startswith(";") else indent

    def _range(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        def position(line: int, offset: int) -> int:  # Python counts bytes
            return self.position(line, len(self.source.lines[line - 1].encode()[:offset].decode()))

        return position(node.lineno, node.col_offset), position(node.end_lineno or 0, node.end_col_offset or 0)

    def _callee(self, call: ast.Call) -> Callee:
        if self.is_of_a_library(call.func):
            return Callee(self._meaning(call.func).rpartition(".")[2])
        return Callee(called_name(call), has_receiver=isinstance(call.func, ast.Attribute))

    def _meaning(self, node: ast.expr) -> str:
        """Returns the full name of what an expression names by way of an import, or "" if it does not."""
        if isinstance(node, ast.Attribute):
            return f"{owner}.{node.attr}" if (owner := self._meaning(node.value)) else ""
        if isinstance(node, ast.Name) and node.id not in self._file.variables:
            return self._file.imports.get(node.id, "")
        return ""

    def _is_assigned(self, node: ast.expr) -> bool:
        parent = self.parent(node)
        if isinstance(parent, ast.Attribute) and parent.attr.endswith("_"):
            return True  # one of torch's methods that work in place
        return isinstance(getattr(node, "ctx", None), ast.Store) or (
            isinstance(parent, ast.Subscript) and parent.value is node and self._is_assigned(parent)
        )


class _ParsedFile:
    """What all the drafts of one file share."""

    def __init__(self, lines: tuple[str, ...]) -> None:
        # A byte that is not UTF-8 becomes one other character, so that no column moves.
        self.source = SourceFile([line.encode(errors="replace").decode() for line in lines])
        self.parents = {child: node for node in ast.walk(self.source.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def variables(self) -> set[str]:
        """The names that the file binds anywhere other than by importing, leaving out its methods."""
        nodes = self.parents
        names = {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        functions = (each for each in nodes if isinstance(each, FUNCTIONS))
        names |= {each.name for each in functions if not isinstance(self.parents[each], ast.ClassDef)}
        return names | {each.arg for each in nodes if isinstance(each, ast.arg)}

    @cached_property
    def imports(self) -> dict[str, str]:
        """What each name stands for that the file imports anywhere."""
        return _imports([each for each in self.parents if isinstance(each, ast.stmt)])


_parsed = lru_cache(maxsize=4)(_ParsedFile)


def _imports(statements: list[ast.stmt]) -> dict[str, str]:
    """Returns what each name that these statements import stands for."""
    found = {}
    for each in statements:
        if isinstance(each, ast.Import):
            for alias in each.names:
                package = alias.name.partition(".")[0]
                found[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(each, ast.ImportFrom) and not each.level:
            found |= {alias.asname or alias.name: f"{each.module}.{alias.name}" for alias in each.names}
    return found


@lru_cache(maxsize=16)  # a running diagnosis is written many times
def _is_python(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            symtable.symtable(text, "<edited>", "exec")  # it parses without building a tree, which is slow
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def is_spelled(node: ast.AST, text: str) -> bool:
    """Whether the evidence would quote a node as this text. It cuts long expressions short."""
    whole = ast.unparse(node)
    return whole == text or (text.endswith("...") and len(whole) > len(text) and whole.startswith(text[:-3]))


def _walk(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.expr):
        yield node
    if not isinstance(node, ast.JoinedStr):  # before Python 3.12, positions within one are not to be trusted
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)


def _is_an_import(node: ast.stmt) -> bool:
    return isinstance(node, (ast.Import, ast.ImportFrom))


def _is_a_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
