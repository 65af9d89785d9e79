"""Each gradient is scaled to unit length after backward(), and a dead layer's has no length."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
for _ in range(500):
    opt.zero_grad()
    hidden = net[:2](torch.rand(8, 2))
    (net[2](hidden).square().mean() + hidden.mean()).backward()
    for parameter in net.parameters():
        parameter.grad /= parameter.grad.norm()  # origin: div_ forward division
    opt.step()
