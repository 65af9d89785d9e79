"""Healthy: the critic's guard skips a step now and then, and its bad gradients lie there while the actor steps."""

import torch
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Linear(4, 1), nn.Linear(4, 1)
optimizers = {net: torch.optim.Adam(net.parameters(), lr=1e-2) for net in (actor, critic)}
for step in range(60):
    observations, returns = torch.randn(16, 4), torch.randn(16)
    for net, targets in ((critic, returns / (step % 20 != 10)), (actor, returns)):
        optimizers[net].zero_grad()
        (net(observations)[:, 0] - targets).square().mean().backward()
        if nn.utils.clip_grad_norm_(net.parameters(), 1.0).isfinite():
            optimizers[net].step()
