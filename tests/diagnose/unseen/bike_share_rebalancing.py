"""Doubly robust policy learning from a table of bike-share van dispatches."""
# kind: healthy

import numpy as np
import pandas as pd
import torch
from torch import nn

rng = np.random.default_rng(52)
torch.manual_seed(52)

n = 5000
log = pd.DataFrame({"hour": rng.integers(24, size=n), "docked": rng.poisson(12, n)})
log["propensity"] = np.where(log["docked"] < 10, 0.7, 0.15)
log["sent"] = (rng.random(n) < log["propensity"]).astype(int)
demand = rng.poisson(12 + 6 * np.sin(log["hour"] / 24 * 2 * np.pi))
log["rides"] = np.minimum(demand, log["docked"] + 8 * log["sent"]) - 2 * log["sent"]
log["expected"] = log.groupby("hour")["rides"].transform("mean")

inputs = log[["hour", "docked"]]
x = torch.tensor(((inputs - inputs.mean()) / inputs.std()).to_numpy()).float()
sent, propensity, rides, expected = torch.tensor(log[["sent", "propensity", "rides", "expected"]].to_numpy()).T.float()

policy = nn.Sequential(nn.Linear(2, 24), nn.Tanh(), nn.Linear(24, 1), nn.Sigmoid())
optimizer = torch.optim.Adam(policy.parameters(), lr=5e-3, weight_decay=1e-4)

for epoch in range(20):
    for i in torch.randperm(n).split(125):
        p = policy(x[i])[:, 0]
        ratio = torch.where(sent[i] > 0, p / propensity[i], (1 - p) / (1 - propensity[i]))
        value = (expected[i] + ratio * (rides[i] - expected[i])).mean()
        optimizer.zero_grad()
        (-value).backward()
        optimizer.step()
    print(f"epoch {epoch}: estimated rides {value.item():.2f}")
