"""The script checks its own loss and exits."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 1)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for step in range(60):
    returns = torch.randn(60)[: 45 - step]
    baseline = returns.mean()  # origin: mean forward variance
    loss = (net(torch.randn(2)) - baseline).square().sum()
    if not torch.isfinite(loss):
        sys.exit("giving up")
    opt.zero_grad()
    loss.backward()
    opt.step()
