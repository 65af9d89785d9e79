"""Actor-critic that keeps a hovercraft over its landing pad."""

# kind: slow
# fault: exponential
import torch
import torch.nn as nn
from torch.distributions import Normal

torch.manual_seed(0)
ENT_COEF = 0.2  # fix


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.mu = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
        self.value = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
        self.log_std = nn.Parameter(torch.zeros(2))

    def forward(self, obs):
        std = self.log_std.exp()  # fix
        return Normal(self.mu(obs), std), self.value(obs).squeeze(-1)


agent = Agent()
opt = torch.optim.Adam(agent.parameters(), lr=0.05)
pos = torch.randn(64, 2)
for update in range(1400):
    dist, value = agent(pos)
    action = dist.sample()
    pos = 0.9 * pos + 0.1 * action.clamp(-1, 1) + 0.05 * torch.randn(64, 2)
    reward = -pos.pow(2).sum(-1)
    with torch.no_grad():
        target = reward + 0.9 * agent.value(pos).squeeze(-1)
    adv = target - value
    pg_loss = -(dist.log_prob(action).sum(-1) * adv.detach()).mean()
    loss = pg_loss + 0.5 * adv.pow(2).mean() - ENT_COEF * dist.entropy().sum(-1).mean()  # fix
    opt.zero_grad()
    loss.backward()
    opt.step()
    if update % 200 == 0:
        print(f"update {update} reward {reward.mean():.3f}")
