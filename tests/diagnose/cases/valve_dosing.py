"""A quantised action lands exactly on 0 or 1, where Beta.log_prob is -inf.

After the mechanism in https://github.com/pytorch/pytorch/issues/92260
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Beta

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
opt = torch.optim.Adam(actor.parameters(), lr=1e-2)


def policy(obs):
    alpha, beta = (F.softplus(actor(obs)) + 1).unbind(dim=-1)
    return Beta(alpha, beta)


for it in range(120):
    obs = torch.rand(32, 2)
    dist = policy(obs)
    command = torch.round(dist.sample() * 255).to(torch.uint8)
    reward = -(command / 255 - (0.7 + 0.5 * obs[:, 0])).abs()
    adv = (reward - reward.mean()) / (reward.std() + 1e-8)
    logp = dist.log_prob(command / 255)  # origin: xlogy forward logarithm
    loss = -(logp * adv).mean() - 0.01 * dist.entropy().mean()
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(actor.parameters(), 0.5)
    opt.step()
    print(f"iter {it} reward {reward.mean():.3f}")
