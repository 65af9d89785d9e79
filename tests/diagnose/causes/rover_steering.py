"""Policy gradient for steering, with a learned noise level."""

# kind: refused
# fault: refused
import torch
import torch.nn as nn
from torch.distributions import Normal

torch.manual_seed(7)


class Driver(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
        self.noise = nn.Parameter(torch.full((2,), 0.6))  # fix

    def forward(self, obs):
        mean = self.body(obs)
        return Normal(mean, self.noise.expand_as(mean))  # fix


driver = Driver()
opt = torch.optim.Adam(driver.parameters(), lr=1e-2)
wheel_map = 0.4 * torch.randn(4, 2)

for update in range(300):
    terrain = torch.randn(128, 4)
    dist = driver(terrain)
    action = dist.sample()
    reward = -(action - terrain @ wheel_map).abs().sum(1)
    advantage = (reward - reward.mean()) / (reward.std() + 1e-8)
    loss = -(dist.log_prob(action).sum(1) * advantage).mean()
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(driver.parameters(), 1.0)
    opt.step()
    if update % 25 == 0:
        print(f"update {update} reward {reward.mean():.3f}")
