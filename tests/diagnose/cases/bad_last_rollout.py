"""Healthy: a guard skips all the minibatches of a bad rollout, recovers, and happens to end on another."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for rollout in range(6):
    returns = torch.randn(16) / (rollout % 3 != 2)
    for _ in range(40):
        opt.zero_grad()
        (net(torch.randn(16, 4))[:, 0] - returns).square().mean().backward()
        if nn.utils.clip_grad_norm_(net.parameters(), 1.0).isfinite():
            opt.step()
