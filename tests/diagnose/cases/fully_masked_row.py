"""A state with no legal action gives softmax a row of -inf."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 4)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for step in range(200):
    mask = torch.zeros(8, 4)
    mask[torch.rand(8, 4) < step / 400] = -torch.inf
    probs = (net(torch.randn(8, 3)) + mask).softmax(-1)  # origin: _softmax forward mask
    loss = -probs[:, 0].mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
