"""Quantile regression of the returns of a push-your-luck dice game."""
# kind: healthy

import torch
import torch.nn.functional as F
from torch import nn

QUANTILES, GOAL = 16, 30
taus = (torch.arange(QUANTILES) + 0.5) / QUANTILES


def quantile_loss(predicted, target):
    gap = target[:, None, :] - predicted[:, :, None]
    huber = F.huber_loss(gap, torch.zeros_like(gap), reduction="none")
    return ((taus[None, :, None] - (gap < 0).float()).abs() * huber).mean()


torch.manual_seed(51)
net = nn.Sequential(nn.Linear(1, 48), nn.ReLU(), nn.Linear(48, 2 * QUANTILES))
optimizer = torch.optim.Adam(net.parameters(), lr=0.01, eps=3e-4)
rows = torch.arange(64)

for game in range(900):
    pot = torch.randint(GOAL, (64, 1)).float()
    rolls = torch.randint(2, (64,))
    die = torch.randint(1, 7, (64, 1))
    with torch.no_grad():
        ahead = net((pot + die) / GOAL).view(64, 2, QUANTILES)
        ahead = ahead[rows, ahead.mean(2).argmax(1)]
        ahead = torch.where(pot + die >= GOAL, pot + die, ahead) * (die != 1)
        target = torch.where(rolls[:, None] == 1, ahead, pot)
    predicted = net(pot / GOAL).view(64, 2, QUANTILES)[rows, rolls]
    loss = quantile_loss(predicted, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if game % 100 == 0:
        print(f"game {game} loss {loss.item():.3f}")
