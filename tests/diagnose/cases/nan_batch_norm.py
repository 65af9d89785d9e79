"""An evaluation left in train mode puts NaN in BatchNorm's running statistics, which training itself never reads."""

import torch
from torch import nn

torch.manual_seed(0)
q = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2))
opt = torch.optim.Adam(q.parameters(), lr=1e-3)
for step in range(60):
    opt.zero_grad()
    q(torch.randn(16, 4)).square().mean().backward()
    opt.step()
    if step == 20:
        elapsed = torch.arange(16.0)[:, None]
        velocities = torch.randn(16, 4) * elapsed / elapsed  # origin: div forward division
        with torch.no_grad():
            q(velocities)
