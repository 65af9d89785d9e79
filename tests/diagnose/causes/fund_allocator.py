"""Allocate a fund between bonds and stocks in a gymnasium environment."""

# kind: slow
# fault: growing_input
import gymnasium as gym
import numpy as np
import torch
from torch import nn


class FundEnv(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wealth, self.signal = 1.0, 0.0
        return self.observe(), {}

    def observe(self):
        return np.array([self.signal, self.wealth], dtype=np.float32)  # fix

    def step(self, action):
        stocks = 0.06 + 0.05 * self.signal + 0.05 * self.np_random.normal()
        growth = action / 2 * stocks + (1 - action / 2) * 0.03
        self.wealth *= 1 + growth  # fix
        self.signal = self.np_random.normal()
        return self.observe(), float(np.log1p(growth)), self.wealth < 0.1, False, {}  # fix


torch.manual_seed(9)
env = FundEnv()  # fix
policy = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 3))
optim = torch.optim.Adam(policy.parameters(), lr=1e-3)
obs, _ = env.reset(seed=9)
for update in range(600):
    logps, rewards = [], []
    for _ in range(5):
        dist = torch.distributions.Categorical(logits=policy(torch.from_numpy(obs)))
        action = dist.sample()
        obs, r, terminated, truncated, _ = env.step(action.item())
        logps.append(dist.log_prob(action))
        rewards.append(r)
        if terminated or truncated:
            obs, _ = env.reset()
    returns = torch.tensor(rewards)
    loss = -(torch.stack(logps) * (returns - returns.mean())).sum()
    optim.zero_grad()
    loss.backward()
    optim.step()
    if update % 100 == 0:
        print(update, returns.mean().item())
