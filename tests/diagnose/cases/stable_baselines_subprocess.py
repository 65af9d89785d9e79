"""An environment in one of SubprocVecEnv's processes takes the log of a battery that has run flat."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import SubprocVecEnv


class Rover(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)
    charge = 1.0

    def observe(self):
        return np.array([np.log(self.charge), 1.0], np.float32)  # origin: numpy.log env logarithm

    def reset(self, seed=None, options=None):
        return self.observe(), {}

    def step(self, action):
        self.charge -= 0.007
        return self.observe(), float(action), False, False, {}


if __name__ == "__main__":
    A2C("MlpPolicy", SubprocVecEnv([Rover, Rover], start_method="fork"), seed=0, device="cpu").learn(2000)
