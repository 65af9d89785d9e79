"""Lagrangian policy gradient that keeps a forklift under a near-miss budget."""
# kind: healthy

import torch
from torch import nn
from torch.distributions import Beta

BUDGET = 0.1

torch.manual_seed(46)
driver = nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 2), nn.Softplus())
log_multiplier = nn.Parameter(torch.tensor(0.0))
driver_opt = torch.optim.Adam(driver.parameters(), lr=1e-2)
dual_opt = torch.optim.SGD([log_multiplier], lr=0.05)

for trip in range(1000):
    aisle = torch.rand(96, 2)
    shape = driver(aisle) + 1
    dist = Beta(shape[:, 0], shape[:, 1])
    speed = dist.sample()
    pallets = 10 * speed.sqrt()
    risk = speed**2 * (0.2 + aisle[:, 0])

    multiplier = log_multiplier.exp().item()
    objective = (pallets - multiplier * risk) / (1 + multiplier)
    loss = -(dist.log_prob(speed) * (objective - objective.mean())).mean()
    driver_opt.zero_grad()
    loss.backward()
    driver_opt.step()

    dual_loss = -log_multiplier * (risk.mean() - BUDGET)
    dual_opt.zero_grad()
    dual_loss.backward()
    dual_opt.step()
    if trip % 100 == 0:
        print(f"trip {trip} risk {risk.mean():.3f} multiplier {multiplier:.3f}")
