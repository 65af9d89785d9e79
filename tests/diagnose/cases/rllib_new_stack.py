"""RLlib's new API stack hides the NaN gradients that a NaN reward causes."""

from unittest import mock

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig


class Tank(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32), gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.level = np.float32(400.5)

    def reset(self, seed=None, options=None):
        return np.ones(2, np.float32), {}

    def step(self, action):
        self.level -= 1
        reward = np.log(self.level)  # origin: numpy.log env logarithm
        return np.array([action, 1], np.float32), float(reward), False, int(self.level) % 20 == 0, {}


config = PPOConfig().environment(Tank).env_runners(num_env_runners=0)
config.training(train_batch_size_per_learner=64, minibatch_size=32, num_epochs=2)
with mock.patch("ray.put", lambda value: value):  # so that no cluster starts
    algorithm = config.build_algo()
    for _ in range(9):
        algorithm.train()
