"""Healthy: -inf action masks that always leave a legal action, and inf as the initial best length."""

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
CITIES, BATCH = 6, 32
scorer = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1))
opt = torch.optim.Adam(scorer.parameters(), lr=1e-2)
rows = torch.arange(BATCH)
best_length = torch.tensor(float("inf"))

for it in range(25):
    cities = torch.rand(BATCH, CITIES, 2)
    visited = (torch.arange(CITIES) == 0).expand(BATCH, -1)
    here, length, logp, entropy = cities[:, 0], 0.0, 0.0, 0.0
    for _ in range(CITIES - 1):
        offset = cities - here[:, None]
        logits = scorer(torch.cat([offset, offset.norm(dim=-1, keepdim=True)], dim=-1)).squeeze(-1)
        dist = Categorical(logits=logits.masked_fill(visited, float("-inf")))
        city = dist.sample()
        logp, entropy = logp + dist.log_prob(city), entropy + dist.entropy()
        length = length + offset[rows, city].norm(dim=-1)
        here, visited = cities[rows, city], visited | (torch.arange(CITIES) == city[:, None])
    loss = (logp * (length - length.mean())).mean() - 0.01 * entropy.mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    best_length = torch.minimum(best_length, length.mean())
    print(f"iter {it} length {length.mean():.3f} best {best_length:.3f}")
