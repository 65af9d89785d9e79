"""Keeping the probe's own exceptions out of the training code that its hooks run in."""

from __future__ import annotations

from collections.abc import Callable


class Shield:
    """Stands in for an object, and passes its methods' exceptions to `answer`, which says if they are dealt with.

    While `is_off()`, the methods are not called.
    """

    def __init__(self, target: object, is_off: Callable[[], bool], answer: Callable[[Exception], bool]) -> None:
        self._target, self._is_off, self._answer = target, is_off, answer

    def __getattr__(self, name: str) -> Callable[..., None]:
        method = getattr(self._target, name)

        def call(*args: object) -> None:
            if not self._is_off():
                try:
                    method(*args)
                except Exception as fault:
                    if not self._answer(fault):
                        raise

        setattr(self, name, call)
        return call
