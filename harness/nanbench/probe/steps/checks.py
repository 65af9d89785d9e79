"""Readings that wait until one of them is needed, so that one synchronisation with the device fetches them all."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from math import hypot, isfinite, isnan, nan
from typing import TYPE_CHECKING, Any, TypeVar

from nanbench.evidence.origin import Origin

if TYPE_CHECKING:
    from nanbench.probe.steps.norms import Norms

Name = TypeVar("Name")


class Check:
    """A reading of some tensors, which may still be on their device."""

    __slots__ = ("clock", "finite_norm", "is_rewritten", "origin", "reading", "subjects")

    def __init__(self, reading: Norms, subjects: Sequence[Any] = ()) -> None:
        self.reading, self.clock = reading, time.time()
        self.subjects = subjects
        """The tensors that the reading's numbers are named after."""
        self.origin: Origin | None = None
        """The origin of a non-finite value in those tensors, if they were being traced."""
        self.finite_norm = reading[0] if type(reading) is list and len(reading) == 1 and isfinite(reading[0]) else None
        """The total, if it is at hand and finite. Nearly every check is such, and then needs no queue."""
        self.is_rewritten = False
        """Whether the script has made these gradients harmless, in a run that may recover."""

    @property
    def is_on_device(self) -> bool:
        return not isinstance(self.reading, list)

    def receive(self, numbers: list[float]) -> list[float]:
        """Replace a reading that was on the device by its numbers, and return them."""
        self.reading = numbers
        if isfinite(total := self.total()):
            self.finite_norm = total
        return numbers

    def numbers(self) -> list[float]:
        """Returns the reading, synchronising if it is still on the device."""
        return self.reading if isinstance(self.reading, list) else self.receive(self.reading.tolist())

    def total(self) -> float:
        """Returns the norm of all the tensors together."""
        norms = self.numbers()
        if len(norms) == 1:
            return norms[0]
        return nan if any(map(isnan, norms)) else hypot(*norms)

    def is_bad(self) -> bool:
        return self.finite_norm is None and not all(map(isfinite, self.numbers()))

    def may_be_bad(self) -> bool:
        """Like `is_bad`, but true while the reading is on the device, so it never synchronises."""
        return self.is_on_device or self.is_bad()

    def bad_among(self, names: Sequence[Name]) -> list[Name]:
        """Given a name for each subject, returns those of the subjects that are not finite."""
        return [name for name, norm in zip(names, self.numbers(), strict=False) if not isfinite(norm)]


class CheckQueue:
    """Holds each check with the function that is to handle it, and calls those in order when it is settled."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Check, Callable[[Check], None]]] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, check: Check, handle: Callable[[Check], None]) -> None:
        self._waiting.append((check, handle))

    def clear(self) -> None:
        self._waiting.clear()

    def settle(self, *others: Check) -> None:
        """Handle the waiting checks. `others` are fetched with them."""
        if not (self._waiting or others):
            return
        waiting, self._waiting = self._waiting, []
        every = (*others, *(check for check, _ in waiting))
        on_device = {check: check.reading for check in every if not isinstance(check.reading, list)}
        if on_device:
            import torch  # not at the top, because an environment's process may never load it

            device = next(iter(on_device.values())).device
            numbers = iter(torch.cat([reading.to(device) for reading in on_device.values()]).tolist())
            for check, reading in on_device.items():
                check.receive([next(numbers) for _ in range(len(reading))])
        for check, handle in waiting:
            handle(check)
