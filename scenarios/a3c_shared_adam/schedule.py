"""When each worker may apply its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import BaseContext

import torch


class Hogwild:
    """Whenever it likes, so no two runs are alike."""

    @contextmanager
    def turn(self, rank: int) -> Iterator[None]:
        yield

    def release_everyone(self) -> None:
        """Nobody waits."""


class LockStep(Hogwild):
    """Once all have theirs, in rank order. Gradients are as stale as in Hogwild, and equal seeds repeat."""

    def __init__(self, context: BaseContext, workers: int, device: torch.device) -> None:
        self._barrier, self._device = context.Barrier(workers), device

    @contextmanager
    def turn(self, rank: int) -> Iterator[None]:
        for _ in range(rank + 1):
            self._wait()
        yield
        for _ in range(self._barrier.parties - rank):
            self._wait()

    def release_everyone(self) -> None:
        self._barrier.abort()

    def _wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()  # or this worker's kernels could run during another's turn
        self._barrier.wait()
