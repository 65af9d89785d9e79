"""Actor-critic that chooses the feed rate of a continuous yeast fermenter."""
# kind: slow

import numpy as np
import torch
from torch import nn


class Fermenter:
    feeds = (0.2, 0.5, 0.9)

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.biomass = 0.1
        self.sugar = 0.5

    def observe(self):
        return np.array([self.sugar, self.biomass])  # fix

    def step(self, action):
        feed = self.feeds[action]
        self.sugar += 0.3 * (feed - self.sugar) + self.rng.normal(0, 0.01)
        growth = 0.08 * self.sugar / (0.3 + self.sugar)
        self.biomass *= 1 + growth - 0.005  # fix
        return self.observe(), 5 * growth - 0.2 * feed


torch.manual_seed(2)
env = Fermenter(seed=2)
net = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
obs = env.observe()

for update in range(600):
    log_probs, values, rewards = [], [], []
    for _ in range(8):
        out = net(torch.tensor(obs, dtype=torch.float32))  # fix
        dist = torch.distributions.Categorical(logits=out[:3])
        action = dist.sample()
        obs, reward = env.step(action.item())
        log_probs.append(dist.log_prob(action))
        values.append(out[3])
        rewards.append(reward)
    returns, ret = [], 0.0
    for reward in reversed(rewards):
        ret = reward + 0.9 * ret
        returns.insert(0, ret)
    advantage = torch.tensor(returns, dtype=torch.float32) - torch.stack(values)
    actor_loss = -(torch.stack(log_probs) * advantage.detach()).mean()
    loss = actor_loss + 0.5 * advantage.pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if update % 50 == 0:
        print(f"update {update} yield {np.mean(rewards):.3f} loss {loss.item():.4f}")
