"""A failure, with the variables of the code that was running, and comparing a redone one with the real one."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import dropwhile
from types import CodeType, FrameType
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import torch

from nanbench.probe.introspect import crashes
from nanbench.probe.introspect.frames import ENV_METHODS, Frames, Owner, Site, is_environment, stack_of
from nanbench.probe.introspect.values import is_tensor, leaf_is_finite, leaves, size_of
from nanbench.probe.introspect.variables import release_locals, variables_of
from nanbench.probe.source.index import file_of, statement_at

FailureKind = Literal["backward", "before_step", "step", "check", "error"]
"""Where it showed: in the gradients after backward() or before a step, after a step, in a guard, or as an exception."""
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")
_LARGE = 2**18
_LARGEST_COMPARED = 2**24


class Likeness(IntEnum):
    DIFFERENT = 0
    PARTIAL = 1
    """The variables have the same values and a bad one reaches backward(), which cannot be run to its end again."""
    ALIKE = 2
    """The same line failed in the same way, with the same parameters and variables spoiled."""
    IDENTICAL = 3
    """The failure is alike, and every array that was computed again has the same values."""


@dataclass
class Place:
    """One running function of the user's or of a library's. Its variables are references, not copies."""

    code: CodeType
    file: str
    line: int
    globals: dict[str, Any]
    variables: dict[str, Any]
    _large: WeakValueDictionary[str, Any] = field(default_factory=WeakValueDictionary)

    @property
    def key(self) -> tuple[str, str]:
        return self.file, self.code.co_name

    @property
    def site(self) -> Site:
        return Site(self.file, self.line, self.code.co_name)

    @property
    def is_in_env(self) -> bool:
        receiver = self.variables.get(self.code.co_varnames[0]) if self.code.co_argcount else None
        return self.code.co_name in ENV_METHODS and is_environment(receiver)

    def let_go(self) -> None:
        for name, value in list(self.variables.items()):
            if (is_tensor(value) or type(value) is np.ndarray) and size_of(value) >= _LARGE:
                self._large[name] = self.variables.pop(name)

    def take_back(self) -> None:
        self.variables.update(self._large)


@dataclass
class Failure:
    kind: FailureKind
    places: list[Place]
    """The functions that were running, the innermost first."""
    spoiled: frozenset[int] = frozenset()
    """The ids of the parameters whose gradients were not finite."""
    is_loss_bad: bool = False
    error_type: type | None = None
    is_caught: bool = False
    """Whether the script itself caught the exception."""
    _finiteness: list[dict[str, bool]] = field(default_factory=list)

    @classmethod
    def here(
        cls, kind: FailureKind, frames: Frames, spoiled: Sequence[Any] = (), losses: Sequence[Any] = ()
    ) -> Failure:
        stack = ((frame, frame.f_lineno) for frame in stack_of(sys._getframe()))
        return cls(kind, _places(stack, frames), frozenset(map(id, spoiled)), not all(map(leaf_is_finite, losses)))

    @classmethod
    def of_check(cls, frame: FrameType, frames: Frames) -> Failure:
        """Returns the failure of the check that this frame is running. A comprehension's is its statement's."""
        running = dropwhile(lambda each: each.f_code.co_name in _COMPREHENSIONS, stack_of(frame))
        lines = ((each, statement.line if (statement := statement_at(each)) else each.f_lineno) for each in running)
        return cls("check", _places(lines, frames))

    @classmethod
    def of_error(cls, error: BaseException, frames: Frames) -> Failure | None:
        """Returns None unless a non-finite value caused the exception, or one that led to it."""
        cause = crashes.numerical_cause(error, frames)
        stack = crashes.failing_stack(error, frames)
        return cls("error", _places(stack, frames), error_type=type(cause)) if cause and stack else None

    def let_go_of_large_values(self) -> None:
        """Stop keeping large arrays alive, for a run that goes on and may well be healthy."""
        for place in self.places:
            place.let_go()

    def note_variables(self) -> None:
        """Record which variables are finite, before a redo can change them in place."""
        for place in self.places:
            place.take_back()
        self._finiteness = [
            {name: leaf_is_finite(value) for name, value in place.variables.items() if _is_compared(value)}
            for place in self.places
        ]

    def likeness(self, redone: Failure, given: dict[str, Any]) -> Likeness:
        """Compare a redone failure with this one. `given` has the variables that the redo started from."""
        sites = [[(place.file, place.line) for place in each.places[:1]] for each in (self, redone)]
        manners = [(each.kind, each.is_loss_bad, each.spoiled, each.error_type) for each in (self, redone)]
        if sites[0] != sites[1] or manners[0] != manners[1]:
            return Likeness.DIFFERENT
        again, likeness = {place.key: place.variables for place in reversed(redone.places)}, Likeness.IDENTICAL
        for place, finiteness in zip(self.places, self._finiteness, strict=True):
            for name, value in again.pop(place.key, {}).items():
                is_new = value is not given.get(name) and value is not place.variables.get(name)
                if is_new and name in finiteness and _is_compared(value):
                    if leaf_is_finite(value) != finiteness[name]:
                        return Likeness.DIFFERENT
                    if not _are_close(value, place.variables[name]):
                        likeness = Likeness.ALIKE
        return likeness


def _places(stack: Iterable[tuple[FrameType, int]], frames: Frames) -> list[Place]:
    places = []
    for frame, line in stack:
        if frames.owner(file_of(frame)) in (Owner.USER, Owner.LIBRARY):
            places.append(Place(frame.f_code, file_of(frame), line, frame.f_globals, dict(variables_of(frame))))
            release_locals(frame)
    return places


def _is_compared(value: object) -> bool:
    return any(leaf is value for leaf in leaves(value, limit=0)) and size_of(value) <= _LARGEST_COMPARED


def _are_close(one: Any, other: Any) -> bool:
    """Whether two arrays are equal but for rounding. Plain floats are not compared, since many are clock readings."""
    if type(one) is float or type(other) is float:
        return True
    first, second = (
        v.detach().cpu().double() if is_tensor(v) else torch.tensor(np.array(v, float)) for v in (one, other)
    )
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-2, atol=1e-5, equal_nan=True)
