"""1,800 healthy updates of tiny networks, shared among as many optimizers as the argument says."""

import sys
import time

import torch
from pairing import wait_for_the_other
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
nets = [nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)) for _ in range(int(sys.argv[1]))]
optimizers = [torch.optim.Adam(net.parameters(), lr=1e-4) for net in nets]

wait_for_the_other()
start = time.process_time()
for _ in range(1800 // len(nets)):
    for net, optimizer in zip(nets, optimizers, strict=True):
        optimizer.zero_grad()
        net(torch.randn(8, 16)).square().mean().backward()
        optimizer.step()
print(f"loop_cpu_seconds {time.process_time() - start:.3f}")
