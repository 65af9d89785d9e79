"""Training runs in a thread of its own."""

import threading

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(2, 1)
opt = torch.optim.Adam(net.parameters())


def f():
    for step in range(20):
        loss = (net(torch.randn(3, 2)) / torch.tensor(float(step != 10))).mean()  # origin: div forward division
        opt.zero_grad()
        loss.backward()
        opt.step()


t = threading.Thread(target=f)
t.start()
t.join()
