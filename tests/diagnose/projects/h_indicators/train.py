# pandas indicators make NaN and inf that are cleaned; huge raw rewards under VecNormalize.
# kind: healthy

import gymnasium as gym
import numpy as np
from data import candles, indicators
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


class CoinEnv(gym.Env):
    def __init__(self, frame):
        self.table = frame.to_numpy(np.float32)
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.i = 0
        return self.table[0], {}

    def step(self, action):
        self.i += 1
        pnl = (action - 1) * 1000 * (self.table[self.i, 0] - self.table[self.i - 1, 0])
        return self.table[self.i], float(pnl), False, self.i == len(self.table) - 1, {}


frame = indicators(candles(600, 0))
env = VecNormalize(make_vec_env(lambda: CoinEnv(frame), 2, seed=0))
PPO("MlpPolicy", env, n_steps=128, n_epochs=4, seed=0, verbose=1).learn(2048)
