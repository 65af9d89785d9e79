"""Train an archer to aim in crosswind and keep the best checkpoint."""
# kind: comparison

import copy

import numpy as np
import torch
from torch import nn

torch.manual_seed(15)
archer = nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 1))
optimizer = torch.optim.Adam(archer.parameters(), lr=4e-3)


def miss_distance(conditions, aim):
    return (aim - 2.5 - 0.4 * conditions[:, 0] + 0.2 * conditions[:, 1]).abs()


def tournament(arrows=40):
    conditions = torch.rand(arrows, 2) * 2 - 1
    with torch.no_grad():
        miss = miss_distance(conditions, archer(conditions)[:, 0]).numpy()
    points = 10 * (1 - miss[miss < 1.0])  # fix
    return float(np.mean(points))  # fix


best_score = tournament()  # fix
best_weights = copy.deepcopy(archer.state_dict())

for end in range(1, 501):
    conditions = torch.rand(64, 2) * 2 - 1
    dist = torch.distributions.Normal(archer(conditions)[:, 0], 0.3)
    aim = dist.sample()
    reward = -miss_distance(conditions, aim)
    loss = -(dist.log_prob(aim) * (reward - reward.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if end % 100 == 0:
        score = tournament()
        print(f"end {end}: {score:.2f} points per hit")
        if score > best_score:  # fix
            best_score = score
            best_weights = copy.deepcopy(archer.state_dict())

archer.load_state_dict(best_weights)
calm = torch.zeros(1, 2)
print(f"final miss in calm air: {miss_distance(calm, archer(calm)[:, 0]).item():.2f}")
