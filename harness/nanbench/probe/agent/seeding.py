"""Making a script's second run draw the random numbers of its first, whether or not it sets a seed.

A generator that would have been seeded by the system is seeded from the run's seed instead. A seed that the script
chooses, perhaps from the clock, is used as it is, and used again in the second run. In a trial of a command,
it may be shifted instead.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from numbers import Integral
from typing import Any

from nanbench.probe.agent.imports import ImportWatch
from nanbench.probe.hooks.patching import intercept

_MOST_RECORDED = 4096
# Far apart, because scripts give their environments seed + 1, seed + 2 and so on.
_STRIDE = 1_000_003
_NUMPY_CLASSES = ("RandomState", "SeedSequence", "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class Seeding:
    """Seeds whatever a process leaves unseeded, and records the seeds that it chooses for a replay to reuse."""

    def __init__(self, seed: int, undo: ExitStack, shift: int = 0) -> None:
        self._seed, self._undo = seed, undo
        self._is_shifting, self._shifted = bool(shift), partial(shifted, shift)
        self._process = ""
        self._draws: Counter[str] = Counter()
        self._earlier: dict[str, list[int]] = {}
        self.chosen: dict[str, list[int]] = {}

    def begin(self, process: str, earlier: dict[str, list[int]]) -> None:
        self._process, self._earlier, self._draws, self.chosen = process, earlier, Counter(), {}

    def install(self, imports: ImportWatch) -> None:
        imports.when_imported("random", self._on_random)
        imports.when_imported("numpy.random", self._on_numpy)
        imports.when_imported("torch", self._on_torch)
        for library in ("gymnasium", "gym"):
            imports.when_imported(f"{library}.utils.seeding", partial(self._repeat_seeds, names=["np_random"]))

    def _draw(self, purpose: str, bits: int = 63) -> int:
        self._draws[purpose] += 1
        key = repr((self._seed, self._process, purpose, self._draws[purpose])).encode()
        return int.from_bytes(hashlib.shake_256(key).digest(bits // 8 + 1), "big") % (1 << bits)

    def _on_random(self, random: Any) -> None:
        def create(original: Callable[..., None], generator: Any, x: object = None) -> None:
            # Temporary names must stay unpredictable.
            is_ours = x is None and sys._getframe(2).f_globals.get("__name__") != "tempfile"
            original(generator, self._draw("random") if is_ours else self._shifted(x))

        def seed(original: Callable[..., None], a: object = None, version: int = 2) -> None:
            original(self._draw("random") if a is None else self._repeated("random.seed", a), version)

        def reseed() -> None:
            random._inst.seed(self._draw("random"))

        reseed()
        os.register_at_fork(after_in_child=reseed)  # after Python's own, which seeds it from the system
        intercept(self._undo, random.Random, "__init__", create)
        intercept(self._undo, random, "seed", seed)

    def _on_numpy(self, random: Any) -> None:
        random.seed(self._draw("numpy", 32))
        random.bit_generator.randbits = partial(self._draw, "numpy")
        self._repeat_seeds(random, ["seed", "default_rng"])
        if self._is_shifting:
            for name in _NUMPY_CLASSES:
                _replace_class(random, name, "__init__", self._shifted)

    def _on_torch(self, torch: Any) -> None:
        def reseed(_: object = None) -> int:
            seed = self._draw("torch")
            torch.default_generator.manual_seed(seed)
            torch.cuda.manual_seed_all(seed)  # waits until CUDA is first used
            return seed

        reseed()
        intercept(self._undo, torch.random, "seed", reseed)
        self._repeat_seeds(torch.random, ["manual_seed"])
        torch.seed, torch.manual_seed = torch.random.seed, torch.random.manual_seed
        self._repeat_seeds(torch.cuda, ["manual_seed", "manual_seed_all"])
        intercept(self._undo, torch.cuda, "seed", lambda _: torch.cuda.manual_seed(self._draw("cuda")))
        intercept(self._undo, torch.cuda, "seed_all", lambda _: torch.cuda.manual_seed_all(self._draw("cuda")))
        if self._is_shifting:
            _replace_class(torch, "Generator", "manual_seed", self._shifted)

    def _repeat_seeds(self, module: Any, names: list[str]) -> None:
        for name in names:
            repeated = partial(self._repeated, f"{module.__name__}.{name}")
            intercept(self._undo, module, name, partial(with_seed_changed, repeated))

    def _repeated(self, key: str, seed: object) -> object:
        seed = self._shifted(seed)
        chosen, earlier = self.chosen.setdefault(key, []), self._earlier.get(key, [])
        if not isinstance(seed, Integral) or len(chosen) >= _MOST_RECORDED:
            return seed
        chosen.append(earlier[len(chosen)] if len(chosen) < len(earlier) else int(seed))
        return chosen[-1]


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


def _replace_class(module: Any, name: str, method: str, shift: Callable[[Any], Any]) -> None:
    original = getattr(module, name)

    def seed(self: object, *args: Any, **kwargs: Any) -> Any:
        return with_seed_changed(shift, getattr(original, method).__get__(self), *args, **kwargs)

    def is_instance(kind: type, value: object) -> bool:  # libraries make instances of the original too
        return isinstance(value, original) if kind is subclass else type.__instancecheck__(kind, value)

    metaclass = type(f"{name}Type", (type(original),), {"__instancecheck__": is_instance})
    subclass = metaclass(name, (original,), {method: seed, "__module__": module.__name__})
    setattr(module, name, subclass)
