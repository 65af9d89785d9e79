"""A huge but finite reward makes Adam's second moment infinite. No weight is ever NaN."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for step in range(60):
    reward = torch.randn(16) * (1e24 if step == 40 else 1.0)  # fix
    loss = (net(torch.randn(16, 4))[:, 0] * reward).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()  # origin: addcmul_ optimizer sentinel
