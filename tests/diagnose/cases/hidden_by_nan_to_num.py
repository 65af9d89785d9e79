"""nan_to_num hides the NaN gradient of a norm taken at 0."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3, bias=False)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for step in range(50):
    obs = torch.randn(8, 3)
    obs[0] *= step < 37
    loss = net(obs).square().sum(-1).sqrt().mean()  # origin: sqrt backward root
    opt.zero_grad()
    loss.backward()
    for parameter in net.parameters():
        parameter.grad.nan_to_num_()
    opt.step()
