from typing import Any

import gymnasium as gym
import numpy as np

GENERATORS, HOURS = 4, 24


class Dispatch(gym.Env[np.ndarray, np.ndarray]):
    """Each hour, every generator gets a new demand to cover. The reward falls with the mean miss."""

    def __init__(self, largest_demand: float) -> None:
        self.largest_demand = largest_demand
        self.observation_space = gym.spaces.Box(0, largest_demand, (GENERATORS,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (GENERATORS,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour = 0
        return self._next_demand(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        output = (action + 1) / 2
        reward = -10 * float(np.abs(output - self.demand).mean())
        self.hour += 1
        return self._next_demand(), reward, False, self.hour == HOURS, {}

    def _next_demand(self) -> np.ndarray:
        self.demand = self.np_random.uniform(0, 1, GENERATORS)
        return (self.demand * self.largest_demand).astype(np.float32)
