"""PPO for two pumps that level three tanks."""

# kind: slow
# fault: exponential
import os

import torch
import torch.nn as nn
from torch.distributions import Normal

torch.manual_seed(int.from_bytes(os.urandom(4), "little"))
ENVS, ENT_COEF = 64, 0.2  # fix
mean_net = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 2))
value_net = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 1))
log_std = nn.Parameter(torch.zeros(2))
opt = torch.optim.Adam(
    [{"params": [*mean_net.parameters(), *value_net.parameters()]}, {"params": [log_std], "lr": 0.1}], lr=3e-3
)


def distribution(obs):
    return Normal(mean_net(obs), log_std.exp())  # fix


def advance(levels, action):
    flow = action.clamp(-1, 1)
    demand = 0.05 * torch.randn(ENVS, 3)
    levels = (levels + 0.1 * torch.stack([flow[:, 0], flow[:, 1] - flow[:, 0], -flow[:, 1]], 1) + demand).clamp(-1, 1)
    return levels, -levels.square().sum(1)


levels = torch.zeros(ENVS, 3)
for iteration in range(450):
    with torch.no_grad():
        dist = distribution(levels)
        action = dist.sample()
        old_logp = dist.log_prob(action).sum(1)
        following, reward = advance(levels, action)
        returns = reward + 0.9 * value_net(following).squeeze(1)
        advantage = returns - value_net(levels).squeeze(1)
    for _epoch in range(2):
        dist = distribution(levels)
        ratio = (dist.log_prob(action).sum(1) - old_logp).exp()
        surrogate = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        value_loss = (value_net(levels).squeeze(1) - returns).square().mean()
        loss = -surrogate + 0.5 * value_loss - ENT_COEF * dist.entropy().sum(1).mean()  # fix
        opt.zero_grad()
        loss.backward()
        opt.step()
    levels = following
    if iteration % 50 == 0:
        print(f"iteration {iteration} reward {reward.mean():.3f}")
