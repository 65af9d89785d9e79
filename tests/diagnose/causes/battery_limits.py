"""A Lagrange multiplier that grows by many decades and comes back."""

# kind: healthy
import torch
import torch.nn as nn
from torch.distributions import Normal

torch.manual_seed(25)
actor = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
log_std = nn.Parameter(torch.zeros(()))
log_price = nn.Parameter(torch.tensor(-12.0))
opt = torch.optim.Adam([*actor.parameters(), log_std], lr=1e-2)
price_opt = torch.optim.SGD([log_price], lr=0.15)
WEAR_BUDGET = 2e-7

for step in range(600):
    obs = torch.rand(128, 2)
    dist = Normal(actor(obs).squeeze(1), log_std.clamp(-4, 1).exp())
    action = dist.sample()
    current = action.clamp(-2, 2)
    income, wear = current * obs[:, 0], 1e-6 * current.square()
    objective = income - log_price.detach().exp() * wear
    advantage = (objective - objective.mean()) / (objective.std() + 1e-8)
    loss = -(dist.log_prob(action) * advantage).mean() - 0.05 * dist.entropy().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    price_opt.zero_grad()
    (-log_price * (wear.mean() / WEAR_BUDGET - 1).clamp(-1, 1)).backward()
    price_opt.step()
    if step % 60 == 0:
        print(f"step {step} income {income.mean():.3f} wear {wear.mean():.2g} price {log_price.exp():.3g}")
