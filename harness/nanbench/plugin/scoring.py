"""Scoring a policy on a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_EVALUATION_SEED = 1000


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
