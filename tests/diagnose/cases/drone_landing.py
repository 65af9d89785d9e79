"""The drone lands exactly on the pad, and the gradient of sqrt at 0 is inf while every forward value is finite.

After the mechanism in https://github.com/facebookresearch/pytorch3d/issues/119
"""

import torch
from torch import nn

torch.manual_seed(0)
pilot = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2), nn.Tanh())
opt = torch.optim.Adam(pilot.parameters(), lr=3e-3)
best_cost = torch.tensor(float("inf"))


def simulate(pos, thrust):
    pos = pos + 0.2 * thrust
    airborne = pos.detach().norm(dim=-1, keepdim=True) > 0.05
    return pos * airborne


for it in range(70):
    heading = 6.283 * torch.rand(16)
    pos = 0.9 * torch.stack([heading.cos(), heading.sin()], dim=1)
    cost = 0.0
    for _ in range(8):
        thrust = pilot(pos)
        pos = simulate(pos, thrust)
        squared = pos.pow(2).sum(dim=-1)
        distance = squared.sqrt()  # origin: sqrt backward root
        cost = cost + distance.mean() + 0.01 * thrust.pow(2).mean()
    opt.zero_grad()
    cost.backward()
    nn.utils.clip_grad_norm_(pilot.parameters(), 5.0)
    opt.step()
    best_cost = torch.minimum(best_cost, cost.detach())
    print(f"iter {it} cost {cost.item():.4f} best {best_cost.item():.4f}")
