"""Moving every seed that a script chooses, so that trials of a command with no `{seed}` differ.

`Seeding` passes the seeds of torch's, numpy's and Python's seeding functions through `shifted`. Generator objects
take theirs in C, so their classes are replaced by subclasses.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any

# Far apart, because scripts give their environments seed + 1, seed + 2 and so on.
_STRIDE = 1_000_003
_NUMPY_CLASSES = ("RandomState", "SeedSequence", "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def shifted(trial: int, seed: Any) -> Any:
    """Returns the seed for that trial to use. Trial 0 keeps the script's own, and so repeats the run that failed."""
    if trial and isinstance(seed, (list, tuple)):
        return [shifted(trial, part) for part in seed]
    return (int(seed) + trial * _STRIDE) % 2**31 if trial and isinstance(seed, Integral) else seed


def with_seed_changed(change: Callable[[Any], Any], call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function that takes a seed first, or by name."""
    if args:
        return call(change(args[0]), *args[1:], **kwargs)
    return call(**{name: change(value) if name in ("seed", "entropy") else value for name, value in kwargs.items()})


def shift_numpy_generators(random: Any, shift: Callable[[Any], Any]) -> None:
    for name in _NUMPY_CLASSES:
        _replace_class(random, name, "__init__", shift)


def shift_torch_generators(torch: Any, shift: Callable[[Any], Any]) -> None:
    _replace_class(torch, "Generator", "manual_seed", shift)


def _replace_class(module: Any, name: str, method: str, shift: Callable[[Any], Any]) -> None:
    original = getattr(module, name)

    def seed(self: object, *args: Any, **kwargs: Any) -> Any:
        return with_seed_changed(shift, getattr(original, method).__get__(self), *args, **kwargs)

    def is_instance(kind: type, value: object) -> bool:  # libraries make instances of the original too
        return isinstance(value, original) if kind is subclass else type.__instancecheck__(kind, value)

    metaclass = type(f"{name}Type", (type(original),), {"__instancecheck__": is_instance})
    subclass = metaclass(name, (original,), {method: seed, "__module__": module.__name__})
    setattr(module, name, subclass)
