"""The seed differs at every start."""

import time

import torch
from torch import nn

torch.manual_seed(time.time_ns() % 2**31)
net = nn.Linear(2, 2)
opt = torch.optim.Adam(net.parameters(), lr=1e-3)
for step in range(100):
    other = torch.randn(4, 2) * (step != 70)
    cosine = (net(torch.randn(4, 2)) * other).sum(-1) / other.norm(dim=-1)  # origin: div forward division
    opt.zero_grad()
    cosine.mean().backward()
    opt.step()
