"""`Trial`: what a scenario's training function is handed."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from multiprocessing.context import ForkContext, SpawnContext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from nanbench.probe import workers
from nanbench.probe.patching import intercept
from nanbench.probe.values import is_finite, is_tensor, leaves

if TYPE_CHECKING:
    from nanbench.probe.session import Session

Env = TypeVar("Env")
Result = TypeVar("Result")
_PLAIN = frozenset({np.ndarray, float, int, np.int32, np.int64})


class Trial:
    """Loss, gradients, weights and optimizer state are watched without any call. The rest is opt-in.

    Python's, numpy's and torch's global generators are already seeded.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._monitor = session.monitor

    @property
    def seed(self) -> int:
        return self._session.setup.seed

    @property
    def device(self) -> torch.device:
        self._session.report.device_was_read = True
        return torch.device(self._session.setup.device)

    @property
    def scratch(self) -> Path:
        """A folder that is deleted after the trial. It is also the working directory."""
        return self._session.setup.scratch

    @property
    def updates(self) -> int:
        """Finished updates, in all the trial's processes."""
        return self._session.progress.updates

    @property
    def running(self) -> bool:
        """Train while this holds: until the budget is spent, or a poisoned run has had its aftermath."""
        return self.updates < self._session.progress.stop_at

    @property
    def watched(self) -> bool:
        """False in the bare runs that show what watching costs. Leave out your own measurements then."""
        return self._session.watch is not None

    def count_updates_of(self, optimizer: torch.optim.Optimizer) -> None:
        """With several optimizers: count only this one's steps. All are still watched."""
        self._session.count_updates_of(optimizer)

    def watch_env(self, env: Env) -> Env:
        """Count the steps of anything with Gymnasium's step() and reset(), and check what goes in and out."""
        if self.watched:
            undo = self._monitor.undo
            intercept(undo, env, "step", self._step)
            intercept(undo, env, "reset", self._reset)
        return env

    def env_steps(self, count: int, *values: object) -> None:
        """What `watch_env` does, for steps that were taken somewhere it cannot reach."""
        if self.watched:
            self._monitor.count_env_steps(count)
            self.check("env_io", *values)

    def policy_output(self, *values: object) -> None:
        self.check("policy_output", *values)

    def hazard(self, value: torch.Tensor | float) -> None:
        if self._session.watch:
            self._session.watch.hazard(value)

    def check(self, detector: str, *values: object) -> None:
        """Fire `detector` if any number, array or tensor in `values` is NaN or infinite."""
        watch = self._session.watch
        if watch is None or self._monitor.has_fired(detector):
            return
        self._session.require_detector(detector)
        for value in values:
            if type(value) is torch.Tensor and value.is_floating_point():
                watch.check(detector, [value])
            elif not self._is_finite(detector, value):
                self._monitor.fire(detector)

    def detect(self, detector: str, message: str | None = None) -> None:
        """Fire one of the scenario's own detectors."""
        self._session.require_detector(detector)
        if self.watched:
            self._monitor.fire(detector, message)

    def score(self, value: float, final: bool = False) -> None:
        """Add a point to the return curve. The latest is the trial's score.

        A `final` score, from an evaluation of its own, is the trial's score but stays off the curve.
        """
        if math.isfinite(value):
            self._session.report.score = float(value)
            if not final:
                self._monitor.plot("score", float(value))

    def note(self, key: str, value: object) -> None:
        """Store a JSON value with the trial, for claims and exhibits to read."""
        try:
            self._session.report.facts[key] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise TypeError(f"trial.note({key!r}, ...) needs a finite JSON value: {error}") from None

    @property
    def multiprocessing(self) -> ForkContext | SpawnContext:
        """The context that `run_workers` uses, for making locks and barriers: fork on CPU, spawn on CUDA."""
        return workers.context_for(self._session.setup.device, fresh=False)

    def run_workers(
        self, target: Callable[..., Result], count: int, *args: object, fresh: bool = False
    ) -> list[Result]:
        """Run `target(trial, rank, *args)` in `count` watched processes and return their results.

        They share the update count and the budget. With `fresh` they are new interpreters on any device.
        """
        return workers.run(self._session, target, count, args, fresh)

    def _is_finite(self, detector: str, value: Any) -> bool:
        if not isinstance(value, (dict, list, tuple)):
            return is_finite(value)
        if type(value) is dict and all(type(item) in _PLAIN for item in value.values()):  # one entry for each agent
            return all(map(is_finite, value.values()))
        found = list(leaves(value))
        tensors = [leaf for leaf in found if is_tensor(leaf)]
        if tensors and self._session.watch:
            self._session.watch.check(detector, tensors)
        return all(is_finite(leaf) for leaf in found if not is_tensor(leaf))

    def _step(self, step: Callable[..., Any], action: object) -> Any:
        self._monitor.count_env_steps(getattr(getattr(step, "__self__", None), "num_envs", 1))
        self.check("env_io", action)
        result = step(action)
        self.check("env_io", result[0], result[1])
        return result

    def _reset(self, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = reset(*args, **kwargs)
        self.check("env_io", result[0] if isinstance(result, tuple) else result)
        return result
