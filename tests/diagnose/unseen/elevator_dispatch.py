"""Discrete soft actor-critic that picks which elevator answers a call."""
# kind: slow

import torch
import torch.nn.functional as F
from torch import nn

CARS = 4


def mlp():
    return nn.Sequential(nn.Linear(CARS + 1, 24), nn.ReLU(), nn.Linear(24, CARS))


class Dispatcher:
    def __init__(self):
        self.actor, self.critic = mlp(), mlp()
        self.log_alpha = torch.zeros(1, requires_grad=True)
        self.target_entropy = 0.5 * CARS  # fix
        self.actor_opt = torch.optim.Adam(self.actor.parameters(), lr=1e-3)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), lr=3e-3)
        self.alpha_opt = torch.optim.Adam([self.log_alpha], lr=0.1)

    @staticmethod
    def descend(opt, loss):
        opt.zero_grad()
        loss.backward()
        opt.step()

    def act(self, floors):
        with torch.no_grad():
            return torch.multinomial(self.actor(floors).softmax(-1), 1)

    def learn(self, floors, car, reward):
        q = self.critic(floors)
        self.descend(self.critic_opt, F.mse_loss(q.gather(1, car), reward))

        log_pi = F.log_softmax(self.actor(floors), dim=-1)
        alpha = self.log_alpha.exp().detach()  # fix
        actor_loss = (log_pi.exp() * (alpha * log_pi - q.detach())).sum(-1).mean()
        self.descend(self.actor_opt, actor_loss)

        entropy = -(log_pi.exp() * log_pi).sum(-1).mean().detach()
        alpha_loss = self.log_alpha * (entropy - self.target_entropy)  # fix
        self.descend(self.alpha_opt, alpha_loss.sum())
        return actor_loss.item()


torch.manual_seed(5)
agent = Dispatcher()
for minute in range(1100):
    floors = torch.rand(48, CARS + 1)
    car = agent.act(floors)
    wait = (floors.gather(1, car) - floors[:, -1:]).abs()
    actor_loss = agent.learn(floors, car, -wait)
    if minute % 100 == 0:
        print(f"{minute:5d} wait={wait.mean():.3f} actor={actor_loss:.3g}")
