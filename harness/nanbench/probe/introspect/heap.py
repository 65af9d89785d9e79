"""Finding objects in the heap, and the numbers that running code can reach, without running any of it."""

from __future__ import annotations

import gc
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nanbench.probe.hooks import torch_private
from nanbench.probe.introspect.frames import Frames, stack_of
from nanbench.probe.introspect.values import LARGEST_READ, is_plain_float_tensor, is_tensor
from nanbench.probe.introspect.variables import attributes, release_locals, variables_of
from nanbench.probe.source.index import file_of

_MOST_OBJECTS = 2000
_LONGEST_LIST = 32
_LARGEST_DICT = 256
_NOT_STATE = (ModuleType, FunctionType, MethodType, type, str, bytes, int, type(None), np.ndarray, np.generic)
# Most of what is met is one of these, or a module's empty table of hooks, so they are passed over first.
_COMMONEST = frozenset({ModuleType, FunctionType, type, str, int, bool, type(None), set})
_REGISTRIES = (torch_private.SUBMODULES, torch_private.BUFFERS, torch_private.PARAMETERS)
Holders = tuple[object, ...]


class Variable(NamedTuple):
    """The way to a number from the running code. It holds no object on that way, so that it keeps nothing alive."""

    name: str
    """The way as a person would write it, such as env.obs_rms.var."""
    root: dict[str, Any] | CodeType
    """The globals that it starts from, or the function among whose locals it does."""
    path: tuple[Any, ...]
    is_trainable: bool
    """Whether it was a tensor that collects gradients when it was found."""

    @property
    def is_a_parameter(self) -> bool:
        return self.is_trainable or self.path[-2:-1] == (torch_private.PARAMETERS,)

    def read(self, running: Mapping[CodeType, Mapping[str, Any]]) -> tuple[Any, Holders]:
        """Returns its value, or None if that is no longer a number, and the objects that it is inside.

        `running` has the locals of each function on the stack.
        """
        value: Any = self.root if isinstance(self.root, dict) else running.get(self.root, {})
        value, holders = value.get(self.path[0]), []
        for key in self.path[1:]:
            if issubclass(type(value), dict):
                value = dict.get(value, key)
            elif type(value) in (list, tuple):
                value = value[key] if type(key) is int and key < len(value) else None
            else:
                holders.append(value)
                value = attributes(value).get(key)
        return value if _is_number(value) else None, tuple(holders)


def existing(*kinds: type) -> list[Any]:
    """Returns every live instance of these classes. isinstance() would wake the lazy proxies of some libraries."""
    wanted = list(kinds)
    for kind in wanted:  # it grows meanwhile
        wanted += type.__subclasses__(kind)
    objects = gc.get_objects()
    return list(compress(objects, map(set(wanted).__contains__, map(type, objects))))


def _reachable_numbers(frames: Mapping[CodeType, FrameType]) -> Iterator[Variable]:
    """Yield each variable that holds a float, or an array or tensor of them, the nearest first."""
    pending: deque[tuple[str, Any, tuple[Any, ...], Any]] = deque()
    for code, frame in reversed(list(frames.items())):
        pending.append(("", frame.f_globals, (), frame.f_globals))
        if code.co_name != "<module>":
            pending.append(("", code, (), dict(variables_of(frame))))
    visited: dict[int, object] = {}
    while pending and len(visited) < _MOST_OBJECTS:
        prefix, root, path, table = pending.popleft()
        if id(table) in visited:
            continue
        visited[id(table)] = table
        for key, value in list(table.items()):
            if type(value) in _COMMONEST or (type(value) in (dict, OrderedDict) and not value):
                continue
            if type(key) is str and _is_number(value):
                yield Variable(prefix + key, root, (*path, key), is_tensor(value) and value.requires_grad)
            elif isinstance(key, (str, int)) and not str(key).startswith("__"):
                name = prefix if key in _REGISTRIES else f"{prefix}{key}."
                pending.extend((inner, root, way, found) for inner, way, found in _tables_in(name, (*path, key), value))


def _tables_in(name: str, path: tuple[Any, ...], value: Any) -> Iterator[tuple[str, tuple[Any, ...], Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        if 0 < dict.__len__(value) <= _LARGEST_DICT and kind.get is dict.get:
            yield name, path, value
    elif kind in (list, tuple):
        if len(value) > _LONGEST_LIST:
            return
        for index, item in enumerate(value):
            if type(item) not in (list, tuple):
                yield from _tables_in(f"{name[:-1]}[{index}].", (*path, index), item)
    elif not issubclass(kind, _NOT_STATE) and not is_tensor(value):
        own = attributes(value)
        # An optimizer's state has a detector of its own, and a `Trial` leads to what nanbench has recorded.
        if own and "param_groups" not in own and not str(kind.__module__).startswith("nanbench."):
            yield name, path, own


def _is_number(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, (float, np.floating)):
        return True
    if kind is np.ndarray:
        return bool(value.dtype.kind == "f" and 0 < value.size <= LARGEST_READ)
    is_state = is_tensor(value) and is_plain_float_tensor(value) and not torch_private.is_computed(value)
    return is_state and 0 < value.numel() <= LARGEST_READ


class Variables:
    """Holds the variables that the latest search has found, for all the detectors that read them."""

    def __init__(self) -> None:
        self.found: list[Variable] = []
        self.files: set[str] = set()
        """The user's files that were running at that search."""
        self.last_clean: dict[str, int] = {}
        """The last update at which each variable that collects no gradients was read and finite, by its name."""

    def search(self, scan: Scan) -> None:
        self.found, self.files = list(scan.search()), scan.files
        self.last_clean = {each.name: self.last_clean[each.name] for each in self.found if each.name in self.last_clean}


class Scan:
    """One look at the user's running code. Use it as a context, so that it leaves no reference to a value behind."""

    def __init__(self, frames: Frames) -> None:
        running = (f for f in stack_of(sys._getframe(1)) if frames.is_users(file_of(f)))
        self._frames: dict[CodeType, FrameType] = {frame.f_code: frame for frame in running}

    def __enter__(self) -> Scan:
        return self

    def __exit__(self, *_: object) -> None:
        for frame in self._frames.values():
            release_locals(frame)
        self._frames.clear()

    @property
    def files(self) -> set[str]:
        return set(map(file_of, self._frames.values()))

    def search(self) -> Iterator[Variable]:
        return _reachable_numbers(self._frames)

    def read(self, variables: Iterable[Variable]) -> list[tuple[Any, Holders]]:
        running = {code: variables_of(frame) for code, frame in self._frames.items()}
        return [variable.read(running) for variable in variables]
