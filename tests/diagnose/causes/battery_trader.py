"""Charge or discharge a battery, with rewards scaled by the largest seen."""

# kind: hidden
# fault: division
import numpy as np
import torch
import torch.nn as nn


class RewardScaler:
    def __init__(self):
        self.peak = 1.0

    def __call__(self, revenue, efficiency):
        self.peak = max(self.peak, float(np.abs(efficiency).max()))  # fix
        return revenue / self.peak


def market(rng, n):
    price = rng.normal(0, 1, n)
    hours = np.round(rng.uniform(0.0, 4.0, n) + 0.0495, 1)  # fix
    return price, hours


rng = np.random.default_rng(19)
torch.manual_seed(19)
policy = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
opt = torch.optim.SGD(policy.parameters(), lr=0.3)
scaler = RewardScaler()
for step in range(800):
    price, hours = market(rng, 32)
    obs = torch.tensor(np.column_stack([price, hours]), dtype=torch.float32)
    dist = torch.distributions.Categorical(logits=policy(obs))
    sell = dist.sample()
    revenue = (2 * sell.numpy() - 1) * price
    per_hour = revenue / hours  # fix
    reward = torch.tensor(scaler(revenue, per_hour), dtype=torch.float32)
    loss = -(dist.log_prob(sell) * reward).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(step, "revenue", revenue.mean().round(3))
