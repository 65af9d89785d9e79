"""Cloning an expert that never uses one joint: that joint's log_std falls for ever."""

# kind: slow
# fault: exponential
import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)
mean, log_std = nn.Linear(4, 3), nn.Parameter(torch.zeros(3))
opt = torch.optim.Adam([{"params": mean.parameters(), "lr": 1e-2}, {"params": [log_std], "lr": 0.08}])
enabled = torch.tensor([1.0, 1.0, 0.0])
for _step in range(800):
    obs = torch.randn(32, 4)
    expert = (obs[:, :3] + 0.3 * torch.randn(32, 3)) * enabled
    std = log_std.exp()  # fix
    dist = Normal(mean(obs) * enabled, std)
    loss = -dist.log_prob(expert).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
