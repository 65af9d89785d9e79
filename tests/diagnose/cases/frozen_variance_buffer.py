"""A torch buffer's running variance overflows, so every later advantage is scaled to 0."""

import torch
from torch import nn


class Scaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("var", torch.ones(()))

    def forward(self, returns):
        self.var.mul_(0.99).add_(0.01 * returns.square().mean())  # origin: pow forward sentinel
        return returns / (self.var.sqrt() + 1e-8)


torch.manual_seed(0)
net, scaler = nn.Linear(4, 1), Scaler()
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for step in range(80):
    returns = torch.randn(16) * (1e22 if step == 50 else 1.0)  # fix
    loss = (net(torch.randn(16, 4))[:, 0] * scaler(returns)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
