"""The stretches of source that lead up to a failing line, compiled so that they can be run again."""

from __future__ import annotations

import ast
import copy
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from nanbench.probe.introspect.loops import own_nodes
from nanbench.probe.introspect.variables import attribute
from nanbench.probe.redo.failure import Place
from nanbench.probe.source.expressions import called_name
from nanbench.probe.source.index import FUNCTIONS, LOOPS, holds, source_of

# Other contexts, such as an open file or a lock, cannot be entered again and do not change the arithmetic.
_ARITHMETIC_CONTEXT = re.compile("autocast|no_grad|enable_grad|inference_mode|errstate|device")
_ON_ERROR = "__nanbench_on_error__"


@dataclass
class Stretch:
    """Consecutive statements of one block, of which one holds the line that was running."""

    place: Place
    statements: list[ast.stmt]
    around: list[ast.stmt]
    """The statements that hold the block, the outermost first."""
    is_whole_body: bool = False
    """Whether the stretch starts where a loop's body does."""

    def run(self, on_error: Callable[[Exception], None]) -> None:
        """Run it on the place's variables. An error in a statement that is not the running one goes to `on_error`.

        Such a statement may be one that the fence refuses, or one that cannot be done twice. Its targets then keep
        the values that they really had.
        """
        place, line = self.place, self.statements[0].lineno
        scope = next((i for i in reversed(range(len(self.around))) if isinstance(self.around[i], FUNCTIONS)), None)
        first = next((name for name in place.code.co_varnames[: place.code.co_argcount]), None)
        body = [_Detacher(place.line, first).visit(copy.deepcopy(statement)) for statement in self.statements]
        # A loop, so that `break` and `continue` have one to belong to.
        body = [_template("for __once__ in (0,): pass", line, body)]
        for outer in reversed(self.around[0 if scope is None else scope :]):
            items = [each for each in getattr(outer, "items", ()) if self._changes_the_arithmetic(each.context_expr)]
            if items:
                body = [_template(f"with {', '.join(map(ast.unparse, items))}: pass", line, body)]
        place.globals[_ON_ERROR] = on_error
        if scope is None:
            place.globals.update(place.variables)
            exec(self._compiled(body), place.globals)
        else:
            self._as_function(body, scope, first)

    def _changes_the_arithmetic(self, context: ast.expr) -> bool:
        """Tells by the functions that the expression calls, and by the types of the values that it names."""
        called = (called_name(node) for node in ast.walk(context) if isinstance(node, ast.Call))
        chosen = (context.body, context.orelse) if isinstance(context, ast.IfExp) else (context,)
        kinds = (type(self._value_of(node)).__name__ for node in chosen)
        return any(map(_ARITHMETIC_CONTEXT.search, (*called, *kinds)))

    def _value_of(self, node: ast.expr) -> object:
        if isinstance(node, ast.Attribute):
            return attribute(self._value_of(node.value), node.attr)
        name = getattr(node, "id", "")
        return self.place.variables.get(name, self.place.globals.get(name))

    def _as_function(self, body: list[ast.stmt], scope: int, first: str | None) -> None:
        place, line, function = self.place, self.statements[0].lineno, self.around[scope]
        shared = sorted(
            {name for node in own_nodes(function, FUNCTIONS) if isinstance(node, ast.Global) for name in node.names}
        )
        if shared:
            body = [_template(f"global {', '.join(shared)}", line), *body]
        names = sorted((n for n in place.variables if n.isidentifier() and n not in shared), key=lambda n: n != first)
        definition = _template(f"def {function.name}({', '.join(names)}): pass", line, body)  # type: ignore[attr-defined]
        holder = next((outer for outer in reversed(self.around[:scope]) if isinstance(outer, ast.ClassDef)), None)
        # Inside a class of the same name, so that private names are mangled as they were.
        code = self._compiled([_template(f"class {holder.name if holder else '_'}: pass", line, [definition])])
        for _ in range(2):
            code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
        if not code.co_flags & inspect.CO_GENERATOR:
            FunctionType(code, place.globals)(*(place.variables[name] for name in names))

    def _compiled(self, body: list[ast.stmt]) -> CodeType:
        module = ast.fix_missing_locations(ast.Module(body, []))
        return compile(module, self.place.file, "exec", dont_inherit=True)


def stretches(place: Place) -> Iterator[Stretch]:
    """Yield the stretches that end in the place's running statement, each starting earlier than the last."""
    if place.code.co_name.startswith("<") and place.code.co_name != "<module>":  # a lambda or a comprehension
        return
    blocks = source_of(place.file).blocks_to(place.line)
    for depth, statements in reversed(list(enumerate(blocks))):
        around = [block[-1] for block in blocks[:depth]]
        parent = around[-1] if around else None
        for start in reversed(range(len(statements))):
            is_whole_body = start == 0 and isinstance(parent, LOOPS) and statements[0] is parent.body[0]
            yield Stretch(place, statements[start:], around, is_whole_body)
        if isinstance(parent, (*FUNCTIONS, ast.ClassDef)):
            return


def _template(source: str, line: int, body: list[ast.stmt] | None = None) -> Any:
    """Parse one statement, date all of it to that line, and give it this body."""
    (statement,) = ast.parse(source).body
    for node in ast.walk(statement):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    if body:
        statement.body = body  # type: ignore[attr-defined]
    return statement


class _Detacher(ast.NodeTransformer):
    """Rewrites statements so that they can run outside the function that they were written in."""

    def __init__(self, running_line: int, first_argument: str | None) -> None:
        self._running_line, self._first_argument = running_line, first_argument

    def visit(self, node: Any) -> Any:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            return node
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            return _template("pass", node.lineno)
        node = self.generic_visit(node)
        if isinstance(node, ast.Call) and ast.unparse(node) == "super()":
            return _template(f"super(__class__, {self._first_argument})", node.lineno).value
        is_simple = isinstance(node, (ast.Expr, ast.Assign, ast.AugAssign, ast.AnnAssign, ast.With))
        if is_simple and not holds(node, self._running_line):
            return _template(f"try: pass\nexcept Exception as __error__: {_ON_ERROR}(__error__)", node.lineno, [node])
        return node
