"""Healthy: a time to collision becomes infinite for good, and nothing is divided by it."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
net, state = nn.Linear(1, 1), {"time_to_collision": 1.0}
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for step in range(1500):
    state["time_to_collision"] = np.float64(10) / max(0, 100 - step)
    opt.zero_grad()
    net(torch.tensor([min(state["time_to_collision"], 5.0)], dtype=torch.float32)).square().sum().backward()
    opt.step()
