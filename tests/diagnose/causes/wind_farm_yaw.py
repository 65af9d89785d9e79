"""Recurrent yaw control for a wind farm, with running observation statistics."""

# kind: healthy
import torch
import torch.nn as nn


class Moments:
    def __init__(self, size):
        self.count, self.total, self.total_sq = 0, torch.zeros(size).double(), torch.zeros(size).double()

    def normalise(self, x):
        self.count += len(x)
        self.total += x.double().sum(0)
        self.total_sq += x.double().square().sum(0)
        mean = self.total / self.count
        var = (self.total_sq / self.count - mean**2).clamp(min=1e-8)
        return ((x - mean) / var.sqrt()).clamp(-10, 10).float()


torch.manual_seed(39)
cell, head = nn.GRUCell(3, 16), nn.Linear(16, 1)
opt = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=3e-3)
lr_decay = torch.optim.lr_scheduler.CosineAnnealingLR(opt, 800)
moments, hidden = Moments(3), torch.zeros(16, 16)
wind, meter = torch.zeros(16), torch.zeros(16)
for minute in range(800):
    wind = 0.95 * wind + 0.2 * torch.randn(16)
    pressure = 101325 + 300 * torch.randn(16)
    hidden = cell(moments.normalise(torch.stack([wind, pressure, meter], 1)), hidden.detach())
    dist = torch.distributions.Normal(head(hidden)[:, 0], 0.2)
    yaw = dist.sample()
    watts = 3e6 * torch.cos(yaw - wind).clamp(min=0) ** 3
    meter = meter + 60 * watts
    loss = -(dist.log_prob(yaw) * (watts - watts.mean())).mean()
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_([*cell.parameters(), *head.parameters()], 1.0)
    opt.step()
    lr_decay.step()
    if minute % 100 == 0:
        print(minute, f"{watts.mean() / 1e6:.2f} MW")
