"""A numpy log of 0 waits in a replay buffer for hundreds of updates before it is sampled."""

import random
from collections import deque

import numpy as np
import torch
from torch import nn

random.seed(3)
torch.manual_seed(0)
net, memory = nn.Linear(2, 1), deque(maxlen=5000)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for step in range(3000):
    stock = np.array([random.random(), 0.0 if step == 60 else random.random()])
    obs = np.log(stock)  # origin: numpy.log data logarithm
    memory.append((obs, random.random()))
    if step > 10:
        settled = list(memory)[: 20 if step < 400 else None]
        observations, rewards = zip(*random.sample(settled, 8), strict=True)
        inputs = torch.tensor(np.stack(observations), dtype=torch.float32)
        loss = (net(inputs)[:, 0] - torch.tensor(rewards)).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        if loss.isnan():
            break
