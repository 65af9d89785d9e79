"""An overflow is written in place through a view, goes out into numpy, and comes back as a target."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 1)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
table, targets = torch.zeros(4, 8), np.zeros((60, 8), np.float32)
for step in range(60):
    table[1].copy_(torch.full((8,), 2.0 * step))
    table.t()[:, 1].exp_()  # origin: exp_ forward exponential
    targets[step] = table.double().numpy()[1]
    wanted = torch.from_numpy(targets[max(0, step - 5)] * 1e-38)
    loss = (net(torch.randn(8, 2))[:, 0] - wanted).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
