"""A reward overflows the variance inside Gymnasium's NormalizeReward, and every later reward is 0."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn


class Jackpot(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)
    steps = 0

    def reset(self, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(2, np.float32), 1e160 if self.steps == 70 else float(action), True, False, {}  # fix


torch.manual_seed(0)
env, net = gym.wrappers.NormalizeReward(Jackpot()), nn.Linear(2, 2)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for _ in range(150):
    dist = torch.distributions.Categorical(logits=net(torch.as_tensor(env.reset()[0])))
    action = dist.sample()
    reward = env.step(action.item())[1]  # origin: numpy.square env sentinel
    opt.zero_grad()
    (-dist.log_prob(action) * float(reward)).backward()
    opt.step()
