"""Courier picks the next stop by a learned score per kilometre."""

# kind: hidden
# fault: division
import numpy as np
import torch
from torch import nn

rng = np.random.default_rng(18)
torch.manual_seed(18)
scorer = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(scorer.parameters(), lr=5e-3)


def choose(values, stops, here, pending):
    km = np.linalg.norm(stops - here, axis=1)
    is_open = np.isin(np.arange(len(stops)), pending)
    priority = np.exp(values) * is_open / km  # fix
    return int(np.argmax(priority))  # fix


for shift in range(400):
    stops = rng.uniform(0, 1, (6, 2))
    tips = 1 + stops[:, 0] + 0.1 * rng.normal(size=6)
    values = scorer(torch.tensor(stops, dtype=torch.float32)).squeeze(1)
    pending, here, visited = list(range(6)), np.zeros(2), []
    for _ in range(1 + shift // 120):
        stop = choose(values.detach().numpy(), stops, here, pending)
        pending.remove(stop)
        visited.append(stop)
        here = stops[stop]
    loss = (values[visited] - torch.tensor(tips[visited], dtype=torch.float32)).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if shift % 50 == 0:
        print(f"shift {shift}: error {loss.item():.4f}")
