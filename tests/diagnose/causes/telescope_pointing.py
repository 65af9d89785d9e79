"""Point a telescope with Gaussian exploration that is annealed over training."""

# kind: healthy
import torch
from torch import nn

torch.manual_seed(31)
UPDATES = 900
mount = nn.Linear(2, 2)
opt = torch.optim.Adam(mount.parameters(), lr=0.02)
schedule = torch.optim.lr_scheduler.ExponentialLR(opt, 0.993)
misalignment = torch.tensor([[0.9, 0.2], [-0.1, 1.1]])

std = 1.0
for update in range(UPDATES):
    star = torch.randn(64, 2)
    dist = torch.distributions.Normal(mount(star), std)
    command = dist.sample()
    error = (command @ misalignment - star).norm(dim=1)
    adv = (error.mean() - error) / (error.std() + 1e-8)
    loss = -(dist.log_prob(command).sum(1) * adv).mean()
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(mount.parameters(), 1.0)
    opt.step()
    schedule.step()
    std = max(1e-4, std * 0.985)
    if update % 100 == 0:
        print(update, f"error {error.mean():.5f} std {std:.5f}")
