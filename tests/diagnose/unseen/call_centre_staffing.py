"""Learn how many agents to roster from a bucketed call-handling time."""
# kind: hidden

import numpy as np
import torch
from torch import nn

BUCKETS, ROSTERS, SITES = 10, 4, 8
rng = np.random.default_rng(13)
torch.manual_seed(13)


def last_hour():
    calls = rng.poisson(7.0, SITES)
    minutes = rng.gamma(4.0, 1.0, SITES) * calls
    return calls, minutes


def bucket(calls, minutes):
    handling_time = minutes / calls  # fix
    return np.clip(handling_time, 0, BUCKETS - 1).astype(np.int64)  # fix


def service_level(minutes, roster):
    capacity = 15.0 * (roster + 1)
    return -np.abs(capacity - minutes) / 30.0


table = nn.Sequential(nn.Embedding(BUCKETS, 8), nn.Linear(8, ROSTERS))
optimizer = torch.optim.Adam(table.parameters(), lr=0.01)

for hour in range(900):
    calls, minutes = last_hour()
    state = torch.from_numpy(bucket(calls, minutes))
    dist = torch.distributions.Categorical(logits=table(state))
    roster = dist.sample()
    reward = torch.from_numpy(service_level(minutes, roster.numpy())).float()
    loss = -(dist.log_prob(roster) * (reward - reward.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if hour % 100 == 0:
        print(f"hour {hour}: service {reward.mean():.3f}")
