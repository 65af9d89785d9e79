"""Keeping a process's `Flow` up to date, and linking each value that is read to the statement that wrote it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable
from types import FrameType

from nanbench.evidence.flow import GRADIENT_NORM, Access, Flow, Line, Magnitude, Quantity
from nanbench.evidence.operations import Uses
from nanbench.evidence.text import clipped
from nanbench.probe.follow.in_the_source import calls_of, entropy_bonuses, environment_classes
from nanbench.probe.follow.magnitudes import Reading
from nanbench.probe.introspect.frames import Frames, Site
from nanbench.probe.introspect.variables import evaluate
from nanbench.probe.source.index import file_of
from nanbench.probe.source.statements import Statement

MOST_QUANTITIES = 4000
_MOST_SOURCES = 24
_MOST_KEYS = 8192
_LONGEST_CODE = 400
OnReading = Callable[[Quantity, Reading], None]


class Graph:
    """Adds readings to a `Flow`.

    A value is traced to the last statement that assigned its variable. One that has come as an argument, or through
    a library's buffers, is recognised by its extremes instead, which are as good as unique once they are abnormal.
    """

    def __init__(self, frames: Frames, on_reading: OnReading | None = None) -> None:
        self.flow, self.sample, self.update = Flow(), 0, 0
        self.is_at_the_harm = False
        self.simulators: dict[str, Line] = {}
        """The user's statement that last stepped each compiled simulator, by the simulator's package."""
        self._frames, self._on_reading = frames, on_reading
        self._latest_loss: int | None = None
        self._lines: dict[tuple[str, int], Line] = {}
        self._indices: dict[tuple[Line, str, Access], int] = {}
        self._linked_in: list[int] = []
        self._extremes: list[tuple[float, ...] | None] = []
        """The extremes of each quantity's very last reading."""
        self._modules: dict[int, int] = {}
        self._by_variable: dict[Hashable, list[int]] = {}
        self._by_extreme: dict[str, int] = {}

    @property
    def user_files(self) -> set[str]:
        return {file for (file, _), line in self._lines.items() if line.is_users}

    def note_set_up(self) -> None:
        """Find the user's statements that set up the library code which has been measured."""
        self.flow.entropy_bonuses = list(filter(None, map(self._frames.excerpt, entropy_bonuses(self._frames))))
        in_libraries = [(file, line) for (file, _), line in self._lines.items() if not line.is_users]
        classes = {file: environment_classes(file) for file in {file for file, _ in in_libraries}}
        owners = {
            line: each.name
            for file, line in in_libraries
            for each in classes[file]
            if each.lineno <= line.excerpt.line <= (each.end_lineno or 0)
        }
        calls = calls_of(self._frames, set(owners.values()))
        makers = {name: self.line(file, "", statement) for name, file, statement in calls}
        for line, name in owners.items():
            line.made_by = makers.get(name)

    def line(self, file: str, function: str, statement: Statement) -> Line:
        if (file, statement.line) not in self._lines:
            excerpt = self._frames.excerpt(Site(file, statement.line, function))
            assert excerpt
            is_users = self._frames.is_users(file)
            code = _code_of(statement, excerpt.lines[statement.line - excerpt.first_line])
            line = Line(
                excerpt,
                clipped(code, _LONGEST_CODE),
                statement.last_line,
                is_users,
                statement.calls,
                statement.has_constant,
            )
            self._lines[file, statement.line] = line
            if is_users and line.has_constant:
                self.flow.infinities.append(line)
            if is_users and code == "return None":
                self.flow.returns_of_none.append(line)
        return self._lines[file, statement.line]

    def record(self, line: Line, name: str, role: Access, uses: Uses, reading: Reading) -> int | None:
        """Returns the quantity's position, or None if there is no room for another."""
        index = self._indices.get((line, name, role))
        if index is None:
            if len(self._extremes) >= MOST_QUANTITIES:
                return None
            index = self._indices[line, name, role] = len(self._extremes)
            self.flow.quantities.append(Quantity(line, name, role, uses))
            self._linked_in.append(0)
            self._extremes.append(None)
        quantity, magnitude = self.flow.quantities[index], reading.magnitude
        quantity.uses |= uses
        if "loss" in uses:
            self._latest_loss = index
        quantity.has_gradient = reading.has_gradient
        quantity.held |= reading.held
        quantity.readings += 1
        quantity.readings_with_nan += "nan" in reading.held
        quantity.has_none |= reading.has_none
        if reading.kind != "value":
            quantity.kind = reading.kind
        if magnitude:
            known = quantity.late if quantity.sample == self.sample else None
            if known is None:
                quantity.remember()
            is_first = quantity.early is None or (known is not None and quantity.early is known)
            quantity.late, quantity.late_update = known.merged(magnitude) if known else magnitude, self.update
            quantity.sample = self.sample
            if is_first:
                quantity.early, quantity.early_update = quantity.late, self.update
        self._extremes[index] = magnitude and magnitude[:2]
        if role == "write" and magnitude and reading.kind != "container":  # its extremes are of unrelated items
            if len(self._by_extreme) > _MOST_KEYS:
                self._by_extreme.clear()
            self._by_extreme.update(dict.fromkeys(_keys(magnitude), index))
        if self._on_reading:
            self._on_reading(quantity, reading)
        return index

    def record_gradient_norm(self, norm: float) -> None:
        """Record it as a result of the latest statement to call backward()."""
        if self._latest_loss is not None:
            line, reading = self.flow.quantities[self._latest_loss].line, Reading(Magnitude(norm, norm, "float32", 1))
            losses = [i for i, each in enumerate(self.flow.quantities) if each.line is line and "loss" in each.uses]
            if (index := self.record(line, GRADIENT_NORM, "call", frozenset(), reading)) is not None:
                self.link(index, losses)

    def mark_network(self, index: int, module: object) -> None:
        quantity = self.flow.quantities[index]
        quantity.kind = "network"
        quantity.is_of_several |= self._modules.setdefault(index, id(module)) != id(module)

    def knows(self, file: str, statement: Statement) -> bool:
        return (file, statement.line) in self._lines

    def link(self, index: int, sources: Iterable[int]) -> None:
        """Add to a quantity's sources. The first in a sample replace those of earlier samples."""
        quantity, new = self.flow.quantities[index], [source for source in sources if source != index]
        if self.is_at_the_harm:
            quantity.other_sources = new[-_MOST_SOURCES:]
        elif new:
            known = quantity.sources if self._linked_in[index] == self.sample else []
            quantity.sources = list(dict.fromkeys([*known, *new]))[-_MOST_SOURCES:]
            self._linked_in[index] = self.sample

    def writers_of(self, variable: Hashable, reading: Reading) -> list[int]:
        if reading.kind == "parameter":
            return []
        writers, magnitude = self._by_variable.get(variable, []), reading.magnitude
        if magnitude is None or (exact := self.matching(writers, reading)):
            return exact if magnitude and not reading.held else writers
        return [*writers, *(self._by_extreme[key] for key in _keys(magnitude) if key in self._by_extreme)]

    def matching(self, among: Iterable[int], reading: Reading) -> list[int]:
        """Returns those whose last reading had the same extremes."""
        extremes = reading.magnitude and reading.magnitude[:2]
        return [index for index in among if self._extremes[index] == extremes]

    def assign(self, variable: Hashable, indices: list[int], is_partial: bool) -> None:
        known = self._by_variable.get(variable, []) if is_partial else []
        self._by_variable[variable] = list(dict.fromkeys([*known, *indices]))[-_MOST_SOURCES:]

    def forget_arguments(self, frame: FrameType) -> None:
        code, file = frame.f_code, file_of(frame)
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            self._by_variable.pop((file, code.co_name, name), None)


def variable_of(node: ast.expr, frame: FrameType) -> Hashable:
    """Returns a key for the variable or attribute that a reference is, or is an item of."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        if node.attr in ("data", "values", "T"):
            return variable_of(node.value, frame)
        return type(evaluate(node.value, frame)).__name__, node.attr
    code, name = frame.f_code, getattr(node, "id", "")
    is_local = name in code.co_varnames or name in code.co_cellvars
    return file_of(frame), code.co_name if is_local else "<module>", name


def _code_of(statement: Statement, first_line: str) -> str:
    node = statement.node
    if node.end_lineno == node.lineno:
        return first_line.encode()[node.col_offset : node.end_col_offset].decode(errors="ignore")
    return ast.unparse(node).partition("\n")[0]


def _keys(magnitude: Magnitude) -> list[str]:
    """Returns keys that survive a cast to float32. Round numbers are too common to tell anything by."""
    keys = {f"{abs(magnitude.low):.4e}", f"{abs(magnitude.high):.4e}"}
    return sorted(key for key in keys if key[3:6] != "000")
