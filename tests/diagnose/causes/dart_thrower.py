"""REINFORCE for a dart-throwing arm with a hand-written Gaussian policy."""

# kind: slow
# fault: exponential
import math

import torch

torch.manual_seed(1)
aim = torch.zeros(3, 2, requires_grad=True)
log_sigma = torch.full((2,), -0.5, requires_grad=True)
wind_effect = torch.randn(3, 2) * 0.3
optimizer = torch.optim.Adam([{"params": [aim], "lr": 0.01}, {"params": [log_sigma], "lr": 0.04}])


def gaussian_logp(x, mean, log_s):
    var = torch.exp(2 * log_s)  # fix
    return (-((x - mean) ** 2) / (2 * var) - log_s - 0.5 * math.log(2 * math.pi)).sum(-1)


for it in range(2500):
    wind = torch.randn(128, 3)
    mean = wind @ aim
    log_s = log_sigma.expand_as(mean)  # fix
    throw = (mean + log_s.exp() * torch.randn_like(mean)).detach()
    score = -(throw - wind @ wind_effect).norm(dim=-1)
    advantage = score - score.mean()
    entropy = (log_s + 0.5 * math.log(2 * math.pi * math.e)).sum(-1).mean()
    loss = -(gaussian_logp(throw, mean, log_s) * advantage).mean() + 0.2 * entropy  # fix
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if it % 250 == 0:
        print(it, round(score.mean().item(), 4))
