"""Stable-Baselines3's PPO, on a reward that is infinite once the agent is good enough to hit its target."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO


class Reacher(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        reward = -np.log(3 - action[0])
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), float(reward), False, False, {}


env = gym.wrappers.TimeLimit(Reacher(), 4)
model = PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=2, learning_rate=3e-3, gamma=0.5, seed=1)
model.learn(1600)
model.save("model")
