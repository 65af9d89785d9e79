"""A compiled loss takes the log of a probability that sharpening logits round to 0."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)
opt = torch.optim.Adam(net.parameters(), lr=0.01)


@torch.compile(backend="aot_eager")
def entropy(states, sharpness):
    probabilities = (net(states) * sharpness).softmax(-1)
    logs = probabilities.log()  # origin: log forward logarithm
    return -(probabilities * logs).sum(-1).mean()


for step in range(200):
    opt.zero_grad()
    entropy(torch.randn(16, 4), torch.tensor(1.0 + step)).backward()
    opt.step()
