"""Q-learning for nightly hotel prices with revenue in plain currency."""
# kind: healthy

import copy

import numpy as np
import torch
from torch import nn

RATES = np.array([80.0, 120.0, 160.0, 220.0])
rng = np.random.default_rng(41)
torch.manual_seed(41)


def night(season, rate):
    guests = rng.poisson(150 * (0.5 + season) * np.exp(-RATES[rate] / 130))
    following = np.clip(season + rng.normal(0, 0.05, len(season)), 0, 1)
    return guests * RATES[rate], following


def column(x):
    return torch.tensor(x, dtype=torch.float32).unsqueeze(1)


online = nn.Sequential(nn.Linear(1, 64), nn.ReLU(), nn.Linear(64, len(RATES)))
frozen = copy.deepcopy(online)
opt = torch.optim.Adam(online.parameters(), lr=0.3)
season = rng.random(64)

for t in range(1800):
    rate = rng.integers(len(RATES), size=len(season))
    revenue, following = night(season, rate)
    with torch.no_grad():
        future = frozen(column(following)).amax(1, keepdim=True)
    q = online(column(season)).gather(1, torch.tensor(rate).unsqueeze(1))
    loss = nn.functional.mse_loss(q, column(revenue) + 0.9 * future)
    opt.zero_grad()
    loss.backward()
    opt.step()
    season = following
    if t % 20 == 0:
        frozen.load_state_dict(online.state_dict())
    if t % 200 == 0:
        print(f"night {t}: mean q {q.mean().item():.0f}")
