"""Two spawned workers train one shared model, and one of them meets an empty batch."""

import torch
from torch import nn


def work(rank, net):
    torch.manual_seed(rank)
    opt = torch.optim.SGD(net.parameters(), lr=1e-3)
    for step in range(120):
        advantages = torch.randn(1 if (rank, step) == (1, 80) else 8)
        advantages = advantages / advantages.std()  # origin: std forward variance
        opt.zero_grad()
        (net(torch.randn(len(advantages), 2))[:, 0] * advantages).mean().backward()
        opt.step()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, args=(nn.Linear(2, 1).share_memory(),), nprocs=2)
