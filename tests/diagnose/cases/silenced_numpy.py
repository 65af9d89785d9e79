"""numpy's warnings are switched off, and an environment takes the arccos of more than 1."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
np.seterr(all="ignore")
net = nn.Linear(2, 1)
opt = torch.optim.Adam(net.parameters())


class Env:
    def reset(self):
        self.t = 0

    def step(self, a):
        self.t += 1
        v = np.array([1.0, 50.0 - self.t])
        ang = np.arccos(v[0] / max(v[1], 0.5))  # origin: numpy.arccos env domain
        return [float(ang), 1.0]


e = Env()
e.reset()
for _ in range(70):
    loss = net(torch.tensor(e.step(0))).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
