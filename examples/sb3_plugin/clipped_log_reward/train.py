from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

from nanbench import Trial, mean_return
from nanbench.adapters.sb3 import train_model

from . import Config


class OpenTheValve(gym.Env[np.ndarray, np.ndarray]):
    """One step. The nearer the action is to 1, the higher the reward."""

    def __init__(self, error_floor: float) -> None:
        self.observation_space = self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self.error_floor = error_floor

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # THE FAULT: the library clips actions to the box, so a good policy's error is exactly 0.
        reward = -np.log(1 - action[0] + self.error_floor)
        return np.zeros(1, np.float32), float(reward), True, False, {}


def train(config: Config, trial: Trial) -> None:
    model = PPO(
        "MlpPolicy",
        OpenTheValve(config.error_floor),
        learning_rate=config.lr,
        n_steps=64,
        n_epochs=4,
        max_grad_norm=config.grad_clip,
        policy_kwargs={"log_std_init": -1.5},
        seed=trial.seed,
        device=trial.device,
    )
    train_model(model, trial)


def random_score(config: Config) -> float:
    return mean_return(OpenTheValve(config.error_floor), episodes=500)
