"""Assign jobs to whichever machines are free, with an action mask."""

# kind: healthy
import torch
import torch.nn as nn
from torch.distributions import Categorical


class Scheduler(nn.Module):
    def __init__(self, machines):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(machines, 32), nn.ReLU(), nn.Linear(32, machines))

    def forward(self, queue, free):
        return Categorical(logits=self.net(queue).masked_fill(~free, float("-inf")))


torch.manual_seed(32)
scheduler = Scheduler(6)
opt = torch.optim.Adam(scheduler.parameters(), lr=5e-3)
for batch in range(700):
    queue = torch.rand(64, 6)
    free = torch.rand(64, 6) < 0.6
    free[:, batch % 6] = True
    dist = scheduler(queue, free)
    machine = dist.sample()
    wait = queue.gather(1, machine[:, None])[:, 0]
    loss = (dist.log_prob(machine) * (wait - wait.mean())).mean() - 0.01 * dist.entropy().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if batch % 100 == 0:
        print("batch", batch, "wait", round(wait.mean().item(), 3))
