"""Learn how hard to putt from the distance and slope."""

# kind: refused
# fault: refused
import torch
from torch import nn
from torch.distributions import Normal


class Putter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(2, 1)
        self.std = nn.Parameter(torch.ones(1))  # fix

    def forward(self, lie):
        return Normal(self.body(lie), self.std)  # fix


torch.manual_seed(24)
putter = Putter()
opt = torch.optim.Adam(putter.parameters(), lr=0.01)
for round_ in range(600):
    lie = torch.rand(64, 2)
    dist = putter(lie)
    force = dist.sample()
    miss = (force[:, 0] - (1.5 * lie[:, 0] + 0.4 * lie[:, 1])).abs()
    adv = (miss.mean() - miss) / (miss.std() + 1e-8)
    loss = -(dist.log_prob(force)[:, 0] * adv).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if round_ % 50 == 0:
        print(f"round {round_} miss {miss.mean():.3f}")
