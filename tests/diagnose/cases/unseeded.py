"""No seed is set anywhere. Sooner or later three generators agree on a price of 0."""

import random

import numpy as np
import torch
from torch import nn

rng, net = np.random.default_rng(), nn.Linear(1, 1)
opt = torch.optim.SGD(net.parameters(), lr=1e-3)
for _ in range(20_000):
    price = torch.randint(4, (1,)) + random.randrange(3) + np.random.randint(3) + int(rng.integers(3))
    change = 1.0 / price  # origin: reciprocal forward division
    loss = net(change).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if not loss.isfinite():
        break
