"""A tiny network on a replay memory, whose loss weight decays below 0 at the update that the argument gives."""

import random
import sys

import torch
from torch import nn

UPDATES = int(sys.argv[1])
torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-4)
memory = [(random.random(), 0.1, 0.2, 0.3) for _ in range(100)]
for update in range(1, UPDATES + 1):
    memory.append((random.random(), 0.1, 0.2, 0.3))
    loss = net(torch.tensor(random.sample(memory, 32))).square().mean() * torch.tensor(UPDATES - 0.5 - update).sqrt()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
