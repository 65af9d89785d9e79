from typing import Any

import gymnasium as gym
import numpy as np

KINDS, JOBS, SUITABLE = 4, 10, 0.02


class Slots(gym.Env[np.ndarray, int]):
    """A job of one of a few kinds needs a slot. Half of the slots are busy, and one that suits the job pays 1."""

    def __init__(self, slots: int) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (KINDS,), np.float32)
        self.action_space = gym.spaces.Discrete(slots)
        self.suits = np.random.default_rng(0).random((KINDS, slots)) < SUITABLE

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.placed = 0
        return self._next_job(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = float(self.suits[self.kind, action])
        self.placed += 1
        return self._next_job(), reward, self.placed == JOBS, False, {}

    def action_masks(self) -> np.ndarray:
        return self.free

    def _next_job(self) -> np.ndarray:
        self.kind = int(self.np_random.integers(KINDS))
        self.free: np.ndarray = self.np_random.random(size=self.suits.shape[1:]) < 0.5
        return np.array([kind == self.kind for kind in range(KINDS)], np.float32)
