"""Naming every array in a tree. Each container is entered once, so cycles and shared references are cheap."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

from nanbench.checkpoints.read.contents import Contents, Entry, Group, Keys, Optimizer, ParameterState
from nanbench.checkpoints.read.pickles import TOO_DEEP
from nanbench.checkpoints.read.rebuild import Rebuilder
from nanbench.checkpoints.read.tree import Array, Global, Node, Unread
from nanbench.checkpoints.read.workspace import DEEPEST_NESTING, Allowance, Refused

_LONGEST_KEY = 200
_KEYS_KEPT_AT_EACH_END = 12
_REPLAY_CLASS = re.compile(r"(Replay|Rollout|Experience)(Buffer|Memory|Storage)")
_LAYER_TENSOR = re.compile(r"(^|[._])(weight|bias)(_[a-z]+_l\d+)?$")


@dataclass(frozen=True, slots=True)
class _Position:
    path: Keys
    group: Group
    in_module: bool = False
    declared: Literal["parameter", "buffer"] | None = None
    slot: ParameterState | None = None

    def at(self, key: object) -> Keys:
        path = (*self.path, _label(key))
        kept = _KEYS_KEPT_AT_EACH_END
        return path if len(path) <= 2 * kept + 1 else (*path[:kept], "(...)", *path[-kept:])


_Children = Iterator[tuple[object, _Position]]


def walk(root: object, path: Keys, rebuild: Rebuilder, objects: Allowance) -> Contents:
    return _Walk(rebuild, objects).run(root, path)


class _Walk:
    def __init__(self, rebuild: Rebuilder, objects: Allowance) -> None:
        self._rebuild = rebuild
        self._objects = objects
        self._contents = Contents()
        self._entered: set[int] = set()
        self._optimized: list[tuple[Array, _Position]] = []

    def run(self, root: object, path: Keys) -> Contents:
        pending: list[_Children] = [iter([(root, _Position(path, Group(path)))])]
        while pending:
            if len(pending) > DEEPEST_NESTING + 1:
                raise Refused(TOO_DEEP)
            for raw, position in pending[-1]:
                value = self._rebuild(raw)
                if isinstance(value, Array):
                    self._add(value, position)
                elif isinstance(value, Unread):
                    self._objects.spend(1)
                    self._contents.unread.append((position.path, value.reason))
                elif isinstance(value, Node | list | tuple) and id(value) not in self._entered:
                    self._entered.add(id(value))
                    pending.append(self._children(value, position))
                    break
            else:
                pending.pop()
        # A pickled optimizer holds the parameters themselves, which usually have a better name elsewhere.
        named = {entry.array for entry in self._contents.entries}
        for array, position in self._optimized:
            if array not in named:
                self._add(array, position)
        return self._contents

    def _add(self, array: Array, position: _Position) -> None:
        self._objects.spend(1)
        is_parameter = array.is_parameter or (position.in_module and array.requires_grad and not position.declared)
        entry = Entry(
            position.path, array, position.group, "parameter" if is_parameter else position.declared, position.slot
        )
        self._contents.entries.append(entry)
        if array.is_plain:
            return
        position.group.entries.append(entry)
        if position.path and _LAYER_TENSOR.search(str(position.path[-1])):
            position.group.is_model = True
        slot = position.slot
        if slot and entry.leaf != "step" and (slot.shape is None or array.count > math.prod(slot.shape)):
            slot.shape = array.shape

    def _children(self, value: Node | list[Any] | tuple[Any, ...], position: _Position) -> _Children:
        if not isinstance(value, Node):
            yield from self._keyed(enumerate(value), position)
            return
        if isinstance(value.maker, Global) and _REPLAY_CLASS.search(value.maker.name):
            position = replace(position, group=Group(position.path, in_replay_buffer=True))
        attributes = self._attributes(value)
        fields = {key: item for key, item in attributes or value.pairs if isinstance(key, str)}
        self._objects.spend(len(attributes or ()) // 100)  # many objects can share one large state
        if "_parameters" in fields and "_modules" in fields:
            yield from self._module(fields, position)
        elif isinstance(value.maker, Global) and value.maker.module.startswith("__torch__") and attributes:
            inside = (
                position if position.in_module else _Position(position.path, Group(position.path, is_model=True), True)
            )
            yield from ((item, replace(inside, path=inside.at(key))) for key, item in attributes)
        elif "param_groups" in fields and isinstance(self._rebuild(fields.get("state")), Node):
            yield from self._optimizer(fields, position)
        else:
            pairs = [*value.pairs, *enumerate(value.items), *(attributes or ())]
            yield from self._keyed(pairs, position, is_model="_metadata" in fields)  # set by state_dict()
            if attributes is None:
                yield value.state, position
        self._objects.spend(len(value.args) // 100)
        yield from ((item, position) for item in value.args)

    def _attributes(self, node: Node) -> list[tuple[Any, Any]] | None:
        """Returns the pairs of an ordinary object's state: its `__dict__`, or that and its slots."""
        halves = node.state if isinstance(node.state, tuple) and len(node.state) == 2 else (node.state,)
        dicts = [self._rebuild(half) for half in halves if half is not None]
        if all(isinstance(half, Node) and half.pairs and not half.args for half in dicts):
            return [pair for half in dicts for pair in half.pairs]
        return None

    def _keyed(self, pairs: Iterable[tuple[Any, Any]], position: _Position, is_model: bool = False) -> _Children:
        group = Group(position.path, is_model=is_model, in_replay_buffer=position.group.in_replay_buffer)
        for key, item in pairs:
            if not _is_dull(item):
                yield item, _Position(position.at(key), group, slot=position.slot)

    def _pairs(self, value: object) -> list[tuple[Any, Any]]:
        node = self._rebuild(value)
        pairs = node.pairs if isinstance(node, Node) else []
        self._objects.spend(len(pairs))
        return pairs

    def _items(self, value: object) -> list[Any]:
        items = list(value) if isinstance(value, list | tuple) else []
        self._objects.spend(len(items))
        return items

    def _module(self, fields: dict[str, Any], position: _Position) -> _Children:
        """Gives a pickled module's tensors the names that they have in its state dict."""
        group = position.group if position.in_module else Group(position.path, is_model=True)
        for key, item in self._pairs(fields.pop("_parameters")):
            yield item, _Position(position.at(key), group, True, "parameter")
        for key, item in self._pairs(fields.pop("_buffers", None)):
            yield item, _Position(position.at(key), group, True, "buffer")
        for key, item in self._pairs(fields.pop("_modules")):
            yield item, _Position(position.at(key), group, True)
        fields.pop("_flat_weights", None)  # an RNN's second reference to its parameters
        yield from self._keyed(fields.items(), position)

    def _optimizer(self, fields: dict[str, Any], position: _Position) -> _Children:
        """Yield the parts of a pickled optimizer, or of its state dict, which refers to parameters by number."""
        slots: dict[object, ParameterState] = {}
        optimizer = Optimizer(position.path, [])
        self._contents.optimizers.append(optimizer)
        groups = replace(position, path=position.at("param_groups"))
        for number, group in enumerate(self._items(fields.pop("param_groups"))):
            here = replace(groups, path=groups.at(number))
            settings = {key: item for key, item in self._pairs(group) if isinstance(key, str)}
            names = iter(self._items(settings.get("param_names")))
            optimizer.groups.append([])
            for index, member in enumerate(self._items(settings.pop("params", None))):
                name, identity = next(names, None), self._identity(member)
                slots[identity] = slot = ParameterState(
                    parameter=name[:_LONGEST_KEY] if isinstance(name, str) else None
                )
                optimizer.groups[-1].append(slot)
                if isinstance(identity, Array):
                    slot.tensor = identity
                    where = _Position((*here.path, "params", index), Group(here.path), declared="parameter")
                    self._optimized.append((identity, where))
            if "lr" in settings:
                yield settings.pop("lr"), _Position(here.at("lr"), Group(here.path), slot=ParameterState())
            yield from self._keyed(settings.items(), here)
        state = replace(position, path=position.at("state"))
        for index, (key, item) in enumerate(self._pairs(fields.pop("state"))):
            path = state.at(key if isinstance(key, int | str) else index)
            yield item, _Position(path, Group(path), slot=slots.get(self._identity(key)) or ParameterState())
        yield from self._keyed(fields.items(), position)

    def _identity(self, member: object) -> object:
        if isinstance(member, int | str):
            return _label(member)
        tensor = self._rebuild(member)
        return tensor if isinstance(tensor, Array) else None


def _is_dull(value: object) -> bool:
    return value is None or type(value) in (int, bool) or (type(value) is float and math.isfinite(value))


def _label(key: object) -> str | int:
    match key:
        case str():
            return key[:_LONGEST_KEY]
        case bool() | float() | None:
            return str(key)
        case int() if abs(key) < 2**63:
            return key
        case tuple():
            parts = (str(_label(part)) if not isinstance(part, tuple) else "?" for part in islice(key, 4))
            return "/".join(parts)
    return "?"
