"""Compounding wealth is observed raw, until its gradient overflows Adam's second moment."""

# kind: slow
# fault: growing_input
import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
rng, wealth = np.random.default_rng(0), np.ones(16)
critic = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 1))
opt = torch.optim.Adam(critic.parameters(), lr=1e-3)
for _step in range(800):
    growth = rng.normal(0.05, 0.05, 16)
    wealth *= np.exp(growth)
    raw = np.stack([wealth, growth], axis=1)  # fix
    obs = torch.as_tensor(raw, dtype=torch.float32)  # fix
    values = critic(obs)[:, 0]
    loss = nn.functional.mse_loss(values, torch.as_tensor(growth, dtype=torch.float32))
    opt.zero_grad()
    loss.backward()
    opt.step()
