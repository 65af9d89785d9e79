"""Choose feed rations for salmon pens whose stock grows to capacity."""
# kind: healthy

import numpy as np
import torch
from torch import nn

CAPACITY = 50_000.0
PENS = 24


class Farm:
    def __init__(self, rng):
        self.rng = rng
        self.kilos = rng.uniform(2, 5, PENS)

    def observe(self):
        self.warmth = self.rng.random(PENS)
        return np.column_stack([self.kilos / 1000, self.warmth]).astype(np.float32)

    def feed(self, ration):
        eaten = np.minimum(ration / 3, self.warmth)
        self.kilos += (0.02 + 0.02 * eaten) * self.kilos * (1 - self.kilos / CAPACITY)
        return (eaten - 0.15 * ration).astype(np.float32)


torch.manual_seed(49)
farm = Farm(np.random.default_rng(49))
policy = nn.Sequential(nn.Linear(2, 32), nn.LayerNorm(32), nn.Tanh(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(policy.parameters(), lr=2e-3)

for day in range(900):
    logits = policy(torch.from_numpy(farm.observe()))
    dist = torch.distributions.Categorical(logits=logits)
    ration = dist.sample()
    reward = torch.from_numpy(farm.feed(ration.numpy()))
    loss = -(dist.log_prob(ration) * (reward - reward.mean())).mean()
    loss = loss - 0.01 * dist.entropy().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if day % 100 == 0:
        print(f"day {day}: stock {farm.kilos.mean():.0f} kg, {reward.mean():.3f}")
