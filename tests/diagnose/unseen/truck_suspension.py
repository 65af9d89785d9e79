"""Learn an active suspension force for a quarter-truck model."""
# kind: slow

import numpy as np
import torch
from torch import nn
from torch.distributions import Normal

DT = 0.02  # fix
STIFFNESS = 160.0  # fix
DAMPING = 0.8  # fix
RIGS = 16

rng = np.random.default_rng(4)
torch.manual_seed(4)


def simulate(height, speed, force):
    road = rng.normal(0, 0.01, RIGS)
    accel = -STIFFNESS * (height - road) - DAMPING * speed + np.clip(force, -1, 1)
    return height + DT * speed, speed + DT * accel  # fix


def rollout(actor, height, speed, horizon=4):
    seen, pushed, costs = [], [], []
    for _ in range(horizon):
        obs = torch.from_numpy(np.stack([height, speed], axis=1)).float()
        with torch.no_grad():
            force = Normal(actor(obs).squeeze(-1), 0.3).sample()
        height, speed = simulate(height, speed, force.numpy())
        seen.append(obs)
        pushed.append(force)
        costs.append(height**2 + 0.01 * speed**2)
    cost = torch.tensor(np.sum(costs, axis=0), dtype=torch.float32)
    return torch.stack(seen), torch.stack(pushed), cost, height, speed


def main():
    actor = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
    opt = torch.optim.Adam(actor.parameters(), lr=3e-4)
    height, speed = rng.normal(0, 0.05, RIGS), np.zeros(RIGS)
    for epoch in range(800):
        obs, force, cost, height, speed = rollout(actor, height, speed)
        log_prob = Normal(actor(obs).squeeze(-1), 0.3).log_prob(force).sum(0)
        loss = (log_prob * (cost - cost.mean())).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        if epoch % 80 == 0:
            print(f"epoch {epoch}: ride cost {cost.mean():.4g}")


if __name__ == "__main__":
    main()
