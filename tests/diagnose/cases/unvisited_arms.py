"""Healthy: UCB scores are infinite for unvisited arms, and the std of a batch of one is NaN and not used."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
rng, net = np.random.default_rng(0), nn.Linear(1, 1)
opt = torch.optim.SGD(net.parameters(), lr=1e-2)
visits, scores = np.zeros(400), np.zeros(400)
for step in range(200):
    if step > 20:
        scores = np.sqrt(np.log(step) / visits)
    arm = int(scores.argmax())
    visits[arm] += 1
    familiarity = 1 / (1 + scores)
    rewards = rng.normal(size=4 if step < 100 else 1)
    std = rewards.std(ddof=1)
    targets = rewards / std if len(rewards) > 1 else rewards
    opt.zero_grad()
    (net(torch.tensor([arm / 400])) - torch.tensor(targets)).square().mean().backward()
    opt.step()
