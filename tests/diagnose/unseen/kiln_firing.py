"""Advantage-weighted regression on logged firing schedules of a brick kiln."""
# kind: slow

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(9)

N = 4096
clay = torch.randn(N, 5)
ideal = torch.tanh(clay @ torch.randn(5, 2) * 0.4)
schedule = ideal + 0.5 * torch.randn(N, 2)
quality = 1.0 - (schedule - ideal).square().sum(1)

actor = nn.Sequential(nn.Linear(5, 32), nn.SiLU(), nn.Linear(32, 2))
baseline = nn.Sequential(nn.Linear(5, 32), nn.SiLU(), nn.Linear(32, 1))
actor_opt = torch.optim.Adam(actor.parameters(), lr=1e-3)
baseline_opt = torch.optim.Adam(baseline.parameters(), lr=1e-3)

beta = 1.0
beta_decay = 0.994  # fix

for step in range(1200):
    i = torch.randint(N, (128,))
    value = baseline(clay[i]).squeeze(1)
    value_loss = F.mse_loss(value, quality[i])
    baseline_opt.zero_grad()
    value_loss.backward()
    baseline_opt.step()

    weight = torch.exp((quality[i] - value.detach()) / beta)  # fix
    error = (actor(clay[i]) - schedule[i]).square().sum(1)
    actor_loss = (weight * error).sum() / weight.sum()  # fix
    actor_opt.zero_grad()
    actor_loss.backward()
    actor_opt.step()
    beta *= beta_decay  # fix

    if step % 100 == 0:
        print(f"{step} value {value_loss.item():.3f} actor {actor_loss.item():.3f}")
