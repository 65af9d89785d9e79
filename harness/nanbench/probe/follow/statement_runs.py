"""Measuring one run of one statement: what it reads, what its calls give it, and what it writes."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Iterable
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nanbench.evidence.flow import Access, Line
from nanbench.evidence.operations import Uses, called_name
from nanbench.probe.follow.graph import Graph, variable_of
from nanbench.probe.follow.magnitudes import Reader, Reading, is_table
from nanbench.probe.hooks import torch_private
from nanbench.probe.introspect.variables import MISSING, attributes, evaluate, peek, receiver_of
from nanbench.probe.source.index import file_of
from nanbench.probe.source.statements import Statement, Target, Term

_LONGEST_TUPLE = 8
_NONE: Uses = frozenset()
_OF_A_SCALE: Uses = frozenset({"divisor", "squared"})
_ADVANCES = re.compile("step|simulate|integrate|advance", re.IGNORECASE)
_NO_SIMULATOR = frozenset({"builtins", "functools", "numpy", "torch", "unittest"})


class _Measured(NamedTuple):
    operand: Term
    quantity: int
    element: int | None


class StatementRun:
    """Measures one run of a statement: its inputs before it, and its outputs after. It runs no code of the user's."""

    def __init__(self, graph: Graph, reader: Reader, frame: FrameType, statement: Statement) -> None:
        self._graph, self._reader, self._frame, self.plan = graph, reader, frame, statement.plan
        self.line = graph.line(file_of(frame), frame.f_code.co_name, statement)
        self._inputs: list[_Measured] = []
        self._answered: set[Term] = set()
        self._simulated_by: Line | None = None
        self._changed_in_place: list[Target] = []
        if self.line.is_users and (package := package_stepped_by(statement, frame)):
            graph.simulators[package] = self._simulated_by = self.line
            arrays = (each for each in self.plan.reads if type(evaluate(each.node, frame)) is np.ndarray)
            self._changed_in_place = [Target(each.node, each.name, is_partial=False) for each in arrays]
        self.returned: list[int] = []
        """The values that followed functions have returned, and that no call of the statement's accounts for."""

    @property
    def has_sent_a_bad_value(self) -> bool:
        return any(
            "sent" in each.operand.uses and self._graph.flow.quantities[each.quantity].held for each in self._inputs
        )

    def read(self, operands: list[Term]) -> None:
        for operand in operands:
            for index, reading in self._record(operand.name, "read", operand.uses, self._value(operand.node)):
                writers = self._graph.writers_of(variable_of(operand.node, self._frame), reading)
                self._graph.link(index, writers)
                self._inputs.append(_Measured(operand, index, operand.element))
        if self._graph.simulators and self.line.is_users and not self._simulated_by:
            packages = packages_of(peek(operand.node, self._frame) for operand in operands)
            self._simulated_by = next((line for name, line in self._graph.simulators.items() if name in packages), None)

    def call_of(self, callee: FrameType) -> Term | None:
        """Returns which of the statement's calls has begun this frame."""
        name = callee.f_code.co_name
        is_object = name in torch_private.MODULE_ENTRIES or name == "__call__"
        for call in self.plan.calls:
            assert isinstance(call.node, ast.Call)
            if call in self._answered:
                continue
            if (
                evaluate(call.node.func, self._frame) is receiver_of(callee)
                if is_object
                else called_name(call.node) == name
            ):
                self._answered.add(call)
                return call
        return None

    def pass_arguments(self, call: Term, callee: FrameType) -> None:
        """Tie each of the callee's arguments to what the call computes it from."""
        assert isinstance(call.node, ast.Call)
        code = callee.f_code
        first = 1 if code.co_varnames[:1] in (("self",), ("cls",)) else 0
        names = code.co_varnames[first : code.co_argcount]
        given = [*zip(names, call.node.args, strict=False), *((each.arg, each.value) for each in call.node.keywords)]
        for name, argument in given:
            inside = set(ast.walk(argument))
            sources = [each.quantity for each in self._inputs if each.operand.node in inside]
            self._graph.assign((file_of(callee), code.co_name, name), sources, is_partial=False)

    def receive(self, call: Term, callee: FrameType, value: object) -> None:
        """Measure what one of its calls has returned."""
        returned, self.returned = self.returned, []
        arguments = [each.quantity for each in self._inputs if call in each.operand.inside]
        module = receiver_of(callee) if callee.f_code.co_name in (*torch_private.MODULE_ENTRIES, "forward") else None
        is_network = _has_weights(module)
        results = []
        for element, part in _elements(value):
            name = call.name if element is None else f"{call.name}[{element}]"
            for index, reading in self._record(name, "call", call.uses, part):
                exact = self._graph.matching(returned, reading)
                self._graph.link(index, exact or [*returned, *arguments])
                if is_network and not exact:
                    self._graph.mark_network(index, module)
                results.append(_Measured(call, index, call.element if element is None or call.inside else element))
        if is_network:
            for index in arguments:
                self._graph.flow.quantities[index].uses |= {"network_input"}
        if results:  # the arguments count only by way of the result
            self._inputs = [each for each in self._inputs if call not in each.operand.inside] + results

    def write(self, targets: list[Target]) -> None:
        for target in (*targets, *self._changed_in_place):
            written = self._write(target.name, _NONE, self._value(target.node), target.element)
            self._graph.assign(variable_of(target.node, self._frame), written, target.is_partial)

    def give_back(self, value: object, is_handed_over: bool) -> list[int]:
        """Measure what the statement returns."""
        names, written = self.plan.returned, []
        if names:
            for element, part in _elements(value):
                is_spelled = element is not None and len(names) == len(value)  # type: ignore[arg-type]
                name = names[0] if element is None else names[element] if is_spelled else f"{names[0]}[{element}]"
                written += self._write(name, frozenset({"handed_over"} if is_handed_over else ()), part, element)
        return written

    def _write(self, name: str, uses: Uses, value: object, element: int | None) -> list[int]:
        sources = [each.quantity for each in self._inputs if element is None or each.element in (None, element)]
        written = [index for index, _ in self._record(name, "write", uses, value)]
        for index in written:
            self._graph.link(index, [*sources, *self.returned])
            if self._simulated_by:
                self._graph.flow.quantities[index].simulated_by = self._simulated_by
        return written

    def _record(self, name: str, role: Access, uses: Uses, value: object) -> list[tuple[int, Reading]]:
        parts = self._reader.parts(value)
        found = [
            (
                self._graph.record(
                    self.line, name + part, role, uses | _OF_A_SCALE if part == ".scale" else uses, reading
                ),
                reading,
            )
            for part, reading in parts
        ]
        return [(index, reading) for index, reading in found if index is not None]

    def _value(self, node: ast.expr) -> object:
        value = peek(node, self._frame)
        if isinstance(node, ast.Attribute) and issubclass(type(value), tuple):  # perhaps a named one
            fields = inspect.getattr_static(value, "_fields", ())
            return value[fields.index(node.attr)] if node.attr in fields else value
        if isinstance(node, ast.Subscript) and value is evaluate(node.value, self._frame):  # the item was out of reach
            key = self._key(node.slice)
            if is_table(value):
                return value[key] if type(key) is str and key in value else value
            if issubclass(type(value), dict):
                return dict.get(value, key) if type(key) is str else None
        return value

    def _key(self, node: ast.expr) -> object:
        """Returns a subscript, which may be a constant of a class, such as `SampleBatch.OBS`."""
        holder = evaluate(node.value, self._frame) if isinstance(node, ast.Attribute) else None
        if isinstance(node, ast.Attribute) and issubclass(type(holder), type):
            return inspect.getattr_static(holder, node.attr, None)
        return evaluate(node, self._frame)


def _elements(value: Any) -> list[tuple[int | None, object]]:
    return list(enumerate(value)) if type(value) is tuple and len(value) <= _LONGEST_TUPLE else [(None, value)]


def _has_weights(module: object) -> bool:
    own = attributes(module)
    children = own.get(torch_private.SUBMODULES, {})
    return (
        bool(own.get(torch_private.PARAMETERS))
        or type(children) not in torch_private.REGISTRY_TYPES
        or any(map(_has_weights, children.values()))
    )


@functools.lru_cache(maxsize=4096)
def _advancing_call(statement: Statement) -> ast.Call | None:
    call = statement.node.value if isinstance(statement.node, ast.Expr) else None
    return call if isinstance(call, ast.Call) and _ADVANCES.search(called_name(call)) else None


def package_stepped_by(statement: Statement, frame: FrameType) -> str | None:
    """Returns the package of a compiled function such as `mj_step`, if the statement calls one and keeps no result."""
    if (call := _advancing_call(statement)) is None:
        return None
    function = owner = evaluate(call.func, frame)
    if isinstance(call.func, ast.Attribute):
        owner = evaluate(call.func.value, frame)
        function = inspect.getattr_static(owner, call.func.attr, MISSING)
    if function is MISSING or issubclass(type(function), (FunctionType, MethodType, staticmethod, classmethod, type)):
        return None
    return next(iter(packages_of([owner]) - _NO_SIMULATOR), None)


def packages_of(values: Iterable[object]) -> set[str]:
    """Returns the top-level packages of these modules, functions and objects. A list stands for its items."""
    items = (value[0] if type(value) in (list, tuple) and value else value for value in values)  # type: ignore[index]
    return {_module_of(item).partition(".")[0] for item in items}


def _module_of(value: object) -> str:
    if type(value) is ModuleType:
        return value.__name__
    return str((value if type(value) is type(len) else type(value)).__module__)
