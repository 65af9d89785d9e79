"""Changes to RLlib itself, each of which cuts one link of the suspected chain."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
from ray.rllib.algorithms.ppo.ppo_torch_policy import PPOTorchPolicy
from ray.rllib.execution import rollout_ops


class PolicyWithoutClipCall(PPOTorchPolicy):
    def extra_grad_process(self, *_: Any) -> dict[str, Any]:
        return {}


@contextmanager
def float64_on_overflow() -> Iterator[None]:
    """Only on overflow, so that a run is its baseline, bit for bit, until the moment in question."""
    standardized = rollout_ops.standardized

    def without_overflow(advantages: np.ndarray) -> Any:
        try:
            with np.errstate(over="raise"):
                return standardized(advantages)
        except FloatingPointError:
            return standardized(advantages.astype(np.float64)).astype(np.float32)

    with mock.patch.object(rollout_ops, "standardized", without_overflow):
        yield
