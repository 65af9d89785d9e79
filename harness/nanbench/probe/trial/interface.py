"""`Trial`: what a scenario's training function is handed."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from multiprocessing.context import ForkContext, SpawnContext
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.multiprocessing

from nanbench.evidence.trial import Setup, TrialReport
from nanbench.probe.core import Probe
from nanbench.probe.hooks.patching import intercept

Env = TypeVar("Env")
Result = TypeVar("Result")
RunWorkers = Callable[[Callable[..., Any], int, tuple[Any, ...], bool], list[Any]]


def process_context(device: str, fresh: bool) -> ForkContext | SpawnContext:
    # CUDA cannot be used in a forked child of a process that has used it.
    if fresh or device != "cpu":
        return torch.multiprocessing.get_context("spawn")
    return torch.multiprocessing.get_context("fork")


class Trial:
    """Tells a scenario's training function its seed, device and budget, and takes its scores and measurements.

    Loss, gradients, weights and optimizer state are watched without any call, and the rest is opt-in. Python's,
    numpy's and torch's global generators are already seeded. Each process of a trial has a `Trial` of its own.
    """

    def __init__(self, setup: Setup, probe: Probe, report: TrialReport, run_workers: RunWorkers) -> None:
        self._setup, self._probe, self._report, self._run_workers = setup, probe, report, run_workers
        self._ledger = probe.ledger

    @property
    def seed(self) -> int:
        return self._setup.seed

    @property
    def device(self) -> torch.device:
        self._report.device_was_read = True
        return torch.device(self._setup.device)

    @property
    def scratch(self) -> Path:
        """A folder that is deleted after the trial. It is also the working directory."""
        return self._setup.scratch

    @property
    def updates(self) -> int:
        """Finished updates, in all the trial's processes."""
        return self._ledger.progress.updates

    @property
    def running(self) -> bool:
        """Whether to go on training: true until the budget is spent, or a poisoned run has had its aftermath."""
        return self.updates < self._ledger.progress.stop_at

    @property
    def watched(self) -> bool:
        """Whether the detectors are on.

        In the bare runs that show what watching costs, leave out your own measurements.
        """
        return self._setup.watched

    def count_updates_of(self, optimizer: torch.optim.Optimizer) -> None:
        """Count only this optimizer's steps as updates, where there are several. All are still watched."""
        self._probe.counted = optimizer

    def watch_env(self, env: Env) -> Env:
        """Count the steps of anything with Gymnasium's step() and reset(), and check what goes in and out."""
        if self.watched:
            undo = self._probe.undo
            intercept(undo, env, "step", self._step)
            intercept(undo, env, "reset", self._reset)
        return env

    def env_steps(self, count: int, *values: object) -> None:
        """Count and check steps that were taken where `watch_env` cannot reach."""
        if self.watched:
            self._ledger.count_env_steps(count)
            self.check("env_io", *values)

    def policy_output(self, *values: object) -> None:
        self.check("policy_output", *values)

    def hazard(self, value: torch.Tensor | float) -> None:
        if self._setup.watched:
            self._probe.log_hazard(value, self._setup.hazard_alarm)

    def check(self, detector: str, *values: object) -> None:
        """Fire `detector` if any number, array or tensor in `values` is NaN or infinite."""
        if self._setup.watched and not self._ledger.has_fired(detector):
            self._require_detector(detector)
            self._probe.check_values(detector, values)

    def detect(self, detector: str, message: str | None = None) -> None:
        """Fire one of the scenario's own detectors."""
        self._require_detector(detector)
        if self.watched:
            self._ledger.fire(detector, message)

    def score(self, value: float, final: bool = False) -> None:
        """Add a point to the return curve. The latest is the trial's score.

        In a scenario with no `learned_score`, the mean of the last tenth is. A `final` score, from an evaluation of
        its own, is always the trial's score but stays off the curve.
        """
        if math.isfinite(value):
            self._report.score = float(value)
            self._report.has_final_score |= final
        if not final:
            self._report.readings.append((self.updates, float(value)))
            self._ledger.plot("score", float(value))

    def note(self, key: str, value: object) -> None:
        """Store a JSON value with the trial, for claims and exhibits to read."""
        try:
            self._report.facts[key] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise TypeError(f"trial.note({key!r}, ...) needs a finite JSON value: {error}") from None

    @property
    def multiprocessing(self) -> ForkContext | SpawnContext:
        """The context that `run_workers` uses, for making locks and barriers: fork on CPU, spawn on CUDA."""
        return process_context(self._setup.device, fresh=False)

    def run_workers(
        self, target: Callable[..., Result], count: int, *args: object, fresh: bool = False
    ) -> list[Result]:
        """Run `target(trial, rank, *args)` in `count` watched processes and return their results.

        They share the update count and the budget. With `fresh` they are new interpreters on any device.
        """
        return self._run_workers(target, count, args, fresh)

    def _require_detector(self, detector: str) -> None:
        if detector not in self._setup.detectors:
            raise LookupError(f"the detector {detector!r} is not listed in Scenario.detectors")

    def _step(self, step: Callable[..., Any], action: object) -> Any:
        self._ledger.count_env_steps(getattr(getattr(step, "__self__", None), "num_envs", 1))
        self.check("env_io", action)
        result = step(action)
        self.check("env_io", result[0], result[1])
        return result

    def _reset(self, reset: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = reset(*args, **kwargs)
        self.check("env_io", result[0] if isinstance(result, tuple) else result)
        return result
