"""Correct a telescope's pointing with exploration noise that is annealed."""
# kind: healthy

import torch
from torch import nn

torch.manual_seed(43)
flexure = torch.randn(4, 2) * 0.3
mount = nn.Linear(4, 2)
optimizer = torch.optim.Adam(mount.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.995)
sigma = 1.0

for exposure in range(1200):
    pose = torch.randn(64, 4)
    dist = torch.distributions.Normal(mount(pose), sigma)
    correction = dist.sample()
    error = (correction - pose @ flexure).norm(dim=1)
    advantage = (error.mean() - error) / (error.std() + 1e-8)
    loss = -(dist.log_prob(correction).sum(1) * advantage).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    sigma = max(0.002, sigma * 0.993)
    if exposure % 120 == 0:
        print(f"exposure {exposure}: error {error.mean():.4f} sigma {sigma:.4f}")
