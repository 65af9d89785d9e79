"""A sensor glitch overflows a float32 running variance, and every later observation is 0."""

import numpy as np
import torch
from torch import nn


class RunningNorm:
    def __init__(self):
        self.total, self.count = np.ones(3, np.float32), 1

    def __call__(self, x):
        self.count += 1
        self.total += x * x  # origin: numpy.multiply data sentinel
        return x / np.sqrt(self.total / self.count)


def main():
    torch.manual_seed(0)
    rng, norm, net = np.random.default_rng(0), RunningNorm(), nn.Linear(3, 1)
    opt = torch.optim.SGD(net.parameters(), lr=1e-2)
    for step in range(1500):
        obs = rng.normal(size=3).astype(np.float32) * np.float32(1e25 if step == 300 else 1)  # fix
        loss = (net(torch.as_tensor(norm(obs), dtype=torch.float32)) - 1).square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()


main()
