"""A temperature decays to 0, and multinomial refuses the probabilities."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 3)
opt = torch.optim.Adam(net.parameters())
for step in range(120):
    temp = max(0.0, 1 - step / 60)
    logits = net(torch.randn(4, 2))
    z = logits / temp  # origin: div forward coefficient
    probs = torch.softmax(z, -1)
    a = torch.multinomial(probs, 1)
    loss = -logits.log_softmax(-1).gather(1, a).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
