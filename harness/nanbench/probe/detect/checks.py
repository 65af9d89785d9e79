"""Readings that wait for the end of their update, so that one synchronisation with the device fetches them all."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nanbench.probe.data.origin import Origin

if TYPE_CHECKING:
    from nanbench.probe.detect.norms import Reading


@dataclass(eq=False, slots=True)
class Check:
    """A reading of some tensors, which may still be on their device."""

    reading: Reading
    subjects: Sequence[Any] = ()
    """The tensors that its numbers are named after."""
    origin: Origin | None = None
    """While tracing, where a non-finite value in those tensors was born."""
    clock: float = field(default_factory=time.time)
    is_queued: bool = False

    def numbers(self) -> list[float]:
        """Returns the reading, synchronising if it is still on the device."""
        if not isinstance(self.reading, list):
            self.reading = self.reading.tolist()
        return self.reading

    def total(self) -> float:
        """Returns the norm of all the tensors together."""
        norms = self.reading if isinstance(self.reading, list) else self.numbers()
        if len(norms) == 1:
            return norms[0]
        return math.nan if any(map(math.isnan, norms)) else math.hypot(*norms)

    def is_bad(self) -> bool:
        return not all(map(math.isfinite, self.reading if isinstance(self.reading, list) else self.numbers()))

    def is_known_bad(self) -> bool:
        """Like `is_bad`, but false while the reading is on the device, so it never synchronises."""
        return isinstance(self.reading, list) and self.is_bad()

    def may_be_bad(self) -> bool:
        """Like `is_bad`, but true while the reading is on the device, so it never synchronises."""
        return not isinstance(self.reading, list) or self.is_bad()

    def bad_among(self, names: Sequence[str]) -> list[str]:
        """Given a name for each subject, returns those of the subjects that are not finite."""
        return [name for name, norm in zip(names, self.numbers(), strict=False) if not math.isfinite(norm)]


class CheckQueue:
    """Holds each check with the function that is to handle it, and calls those in order when it is settled."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Check, Callable[[Check], None]]] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, check: Check, handle: Callable[[Check], None]) -> None:
        check.is_queued = True
        self._waiting.append((check, handle))

    def settle(self) -> None:
        waiting, self._waiting = self._waiting, []
        on_device = {check: check.reading for check, _ in waiting if not isinstance(check.reading, list)}
        if on_device:
            import torch  # not at the top, because an environment's process may never load it

            device = next(iter(on_device.values())).device
            numbers = iter(torch.cat([reading.to(device) for reading in on_device.values()]).tolist())
            for check, reading in on_device.items():
                check.reading = [next(numbers) for _ in range(len(reading))]
        for check, handle in waiting:
            check.is_queued = False
            handle(check)
