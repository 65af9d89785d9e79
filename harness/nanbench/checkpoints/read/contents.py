"""The named arrays of a checkpoint, with what their surroundings say about them."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from nanbench.checkpoints.read.tree import Array

Keys = tuple[str | int, ...]
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@dataclass(eq=False)
class ParameterState:
    """An optimizer's state for one parameter."""

    shape: tuple[int, ...] | None = None
    tensor: Array | None = None
    parameter: str | None = None


@dataclass(eq=False)
class Optimizer:
    path: Keys
    groups: list[list[ParameterState]]


@dataclass(eq=False, slots=True)
class Group:
    """The arrays that sit directly in one container, or anywhere in one module."""

    path: Keys
    entries: list["Entry"] = field(default_factory=list)
    is_model: bool = False
    in_replay_buffer: bool = False


@dataclass(eq=False, slots=True)
class Entry:
    path: Keys
    array: Array
    group: Group
    declared: Literal["parameter", "buffer"] | None = None
    slot: ParameterState | None = None

    @property
    def leaf(self) -> str:
        """Returns the last name in the path, so `weight` for both `0.weight` and `weight[2]`."""
        for key in reversed(self.path):
            if isinstance(key, str) and not key.endswith(":"):
                for name in reversed(re.split(r"[./]", key)):
                    if not name.isdigit():
                        return name
        return ""

    @property
    def name_in_group(self) -> str:
        return spell(self.path[len(self.group.path) :] or self.path[-1:])


@dataclass
class Contents:
    entries: list[Entry] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    unread: list[tuple[Keys, str]] = field(default_factory=list)
    notes: list[tuple[Keys, str]] = field(default_factory=list)

    def add(self, other: "Contents") -> None:
        self.entries += other.entries
        self.optimizers += other.optimizers
        self.unread += other.unread
        self.notes += other.notes


def spell(path: Keys) -> str:
    """Returns a path as it is shown. A key that ends in a colon is a file inside the checkpoint."""
    text = ""
    for key in path:
        if isinstance(key, int):
            text += f"[{key}]"
        else:
            text += key if not text or text.endswith(":") else f".{key}"
    return text.removesuffix(":") or "(top level)"


def words(path: Keys) -> list[str]:
    return [word for key in path if isinstance(key, str) for word in _words_of(key)]


@lru_cache(maxsize=4096)
def _words_of(key: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(key))
