"""where() discards a division by zero from the loss, but not from the gradient."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
opt = torch.optim.SGD(net.parameters(), lr=1e-2)
for step in range(50):
    visits = torch.randint(1 if step < 40 else 0, 4, (16, 1)).float()
    bonus = net(torch.randn(16, 3)) / visits  # origin: div backward division
    loss = torch.where(visits > 0, bonus, 0.0).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
