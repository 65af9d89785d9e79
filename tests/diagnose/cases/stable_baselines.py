"""Stable-Baselines3 PPO on an environment, in a subprocess, whose reward turns NaN."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv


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


if __name__ == "__main__":
    PPO("MlpPolicy", SubprocVecEnv([Tank, Tank], "fork"), n_steps=32, batch_size=32, n_epochs=2).learn(2000)
