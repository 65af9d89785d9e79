"""Train a home battery to trade on hourly prices under a wear budget."""
# kind: slow

import math

import torch
from torch import nn

torch.manual_seed(14)

config = {
    "wear_budget": 0.05,  # fix
    "calendar_wear": 0.12,
    "penalty_growth": 1.15,  # fix
    "iterations": 900,
}

hours = torch.arange(24) * (2 * math.pi / 24)
policy = nn.Sequential(nn.Linear(3, 32), nn.ELU(), nn.Linear(32, 1), nn.Tanh())
optimizer = torch.optim.Adam(policy.parameters(), lr=2e-3)
penalty = torch.tensor(1.0)

for iteration in range(config["iterations"]):
    price = 1 + 0.5 * hours.sin() + 0.1 * torch.randn(16, 24)
    clock = torch.stack([hours.sin(), hours.cos()], dim=-1).expand(16, 24, 2)
    power = policy(torch.cat([price.unsqueeze(-1), clock], dim=-1)).squeeze(-1)
    revenue = (power * price).mean() - 2 * power.mean(1).abs().mean()
    wear = config["calendar_wear"] + 0.3 * power.square().mean()
    violation = torch.relu(wear - config["wear_budget"])  # fix
    loss = -revenue + penalty * violation.square()  # fix

    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
    optimizer.step()

    if violation.item() > 1e-3:  # fix
        penalty = penalty * config["penalty_growth"]  # fix
    if iteration % 100 == 0:
        print(iteration, f"revenue={revenue.item():.3f} wear={wear.item():.3f}")
