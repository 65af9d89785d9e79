"""Gaussian policy that sets grind and dose for each bag of coffee beans."""
# kind: refused

import torch
from torch import nn
from torch.distributions import Normal


class Barista(nn.Module):
    def __init__(self):
        super().__init__()
        self.recipe = nn.Linear(3, 2)
        self.spread = nn.Parameter(torch.full((2,), 0.6))  # fix

    def forward(self, beans):
        return Normal(self.recipe(beans), self.spread)  # fix


def taste(beans, setting):
    ideal = torch.stack([0.5 * beans[:, 0], 0.3 * beans[:, 1] - 0.2], dim=1)
    return -(setting - ideal).abs().sum(1)


torch.manual_seed(10)
barista = Barista()
optimizer = torch.optim.Adam(barista.parameters(), lr=5e-3)

for shot in range(600):
    beans = torch.randn(64, 3)
    dist = barista(beans)
    setting = dist.sample()
    score = taste(beans, setting)
    advantage = (score - score.mean()) / (score.std() + 1e-6)
    loss = -(dist.log_prob(setting).sum(1) * advantage).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if shot % 50 == 0:
        print(f"shot {shot}: taste {score.mean():.3f}")
