"""The NaN is born in an environment that runs in another process."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn


class Fuel(gym.Env):
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.fuel = np.array([90.5])
        return np.ones(1), {}

    def step(self, action):
        self.fuel = self.fuel - 1
        speed = np.sqrt(self.fuel)  # origin: numpy.sqrt env root
        return speed, float(action), False, False, {}


if __name__ == "__main__":
    torch.manual_seed(0)
    envs, net = gym.vector.AsyncVectorEnv([Fuel, Fuel]), nn.Linear(1, 2)
    opt = torch.optim.Adam(net.parameters(), lr=1e-3)
    obs, _ = envs.reset(seed=0)
    for _ in range(120):
        dist = torch.distributions.Categorical(logits=net(torch.as_tensor(obs, dtype=torch.float32)))
        actions = dist.sample()
        obs, rewards, *_ = envs.step(actions.numpy())
        opt.zero_grad()
        (-dist.log_prob(actions) * torch.as_tensor(rewards)).mean().backward()
        opt.step()
