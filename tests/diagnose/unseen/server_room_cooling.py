"""DDPG-style control of server room fans, with a bfloat16 critic pass."""
# kind: healthy

import copy

import torch
from torch import nn


class Agent:
    def __init__(self):
        self.actor = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
        self.critic = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1))
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor_opt = torch.optim.Adam(self.actor.parameters(), lr=1e-3)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), lr=4e-3)

    def with_fan(self, room):
        return torch.cat([room, self.actor(room).tanh()], dim=1)

    def update(self, room, fan, reward, later):
        with torch.no_grad():
            goal = reward + 0.9 * self.target(self.with_fan(later))
        with torch.autocast("cpu", dtype=torch.bfloat16):
            q = self.critic(torch.cat([room, fan], dim=1))
        self.critic_opt.zero_grad()
        nn.functional.mse_loss(q.float(), goal).backward()
        self.critic_opt.step()
        self.actor_opt.zero_grad()
        (-self.critic(self.with_fan(room)).mean()).backward()
        self.actor_opt.step()
        pairs = zip(self.target.parameters(), self.critic.parameters(), strict=True)
        for old, new in pairs:
            old.lerp_(new.detach(), 0.03)


torch.manual_seed(56)
agent = Agent()
room = torch.rand(48, 2)
for tick in range(650):
    with torch.no_grad():
        fan = (agent.with_fan(room)[:, 2:] + 0.3 * torch.randn(48, 1)).clamp(-1, 1)
    heat = 0.85 * room[:, :1] + 0.2 * room[:, 1:] - 0.3 * fan
    later = torch.cat([heat, torch.rand(48, 1)], dim=1)
    reward = -(heat**2) - 0.05 * (fan + 1)
    agent.update(room, fan, reward, later)
    room = later
    if tick % 65 == 0:
        print(f"tick {tick} reward {reward.mean():.3f}")
