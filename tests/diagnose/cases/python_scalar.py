"""A temperature overflows, leaves torch as a Python float, and comes back as a factor."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 1)
opt = torch.optim.Adam(net.parameters())
log_alpha = torch.zeros(1, requires_grad=True)
o2 = torch.optim.Adam([log_alpha], lr=1.0)
for _ in range(120):
    alpha = log_alpha.exp().item()  # origin: exp forward coefficient
    loss = (net(torch.randn(4, 2)).tanh() * (alpha * 1e-30)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    o2.zero_grad()
    (-log_alpha).sum().backward()  # fix
    o2.step()
