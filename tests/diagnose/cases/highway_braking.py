"""A finite float64 'no car ahead' sentinel overflows to inf in the float32 cast, waits in the replay buffer and
later gives a NaN weight gradient under a finite loss.
"""

import sys

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
q_net = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 2))
opt = torch.optim.Adam(q_net.parameters(), lr=3e-3)
memory_obs, memory_reward = torch.empty(512, 3), torch.empty(512)
memory_action = torch.empty(512, dtype=torch.long)


def sense():
    speed = rng.uniform(0.5, 1.5)
    gaps = rng.uniform(0.2, 3.0, size=rng.poisson(4.0))
    headway = min((gap / speed for gap in gaps), default=sys.float_info.max)  # fix
    return np.array([speed, len(gaps) / 4, headway])


for step in range(200):
    reading = sense()
    obs = torch.as_tensor(reading, dtype=torch.float32)  # origin: _to_copy data sentinel
    with torch.no_grad():
        action = int(rng.integers(2)) if rng.random() < 0.2 else q_net(obs).argmax().item()
    reward = -0.2 if action == 1 else (-1.0 if reading[2] < 0.6 else 0.3)
    memory_obs[step], memory_action[step], memory_reward[step] = obs, action, reward
    if step >= 8:
        idx = torch.randint(step + 1, (8,))
        q = q_net(memory_obs[idx]).gather(1, memory_action[idx, None]).squeeze(1)
        loss = nn.functional.smooth_l1_loss(q, memory_reward[idx])
        opt.zero_grad()
        loss.backward()
        opt.step()
    if step % 20 == 19:
        print(f"step {step} reward {memory_reward[step - 19 : step + 1].mean():.3f}")
