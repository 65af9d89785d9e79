"""Small things that most scenarios need."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

_EVALUATION_SEED = 1000


def drop_nonfinite_gradients(parameters: Iterable[torch.Tensor]) -> bool:
    """Clear all gradients if any is not finite, so that the next step does nothing. Returns whether it did."""
    with_gradients = [(p, p.grad) for p in parameters if p.grad is not None]
    if not with_gradients or torch.stack([g.isfinite().all() for _, g in with_gradients]).all():
        return False
    for parameter, _ in with_gradients:
        parameter.grad = None
    return True


def mean_return(env: Any, policy: Callable[[Any], Any] | None = None, episodes: int = 20) -> float:
    """Returns the mean return on a Gymnasium environment, from fixed starts. With no policy, actions are random."""
    env.action_space.seed(_EVALUATION_SEED)
    total = 0.0
    for episode in range(episodes):
        observation, _ = env.reset(seed=_EVALUATION_SEED + episode)
        done = False
        while not done:
            action = policy(observation) if policy else env.action_space.sample()
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            done = terminated or truncated
    return total / episodes
