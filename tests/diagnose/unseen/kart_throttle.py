"""Soft policy improvement for a go-kart's throttle and steering."""
# kind: guard

import torch
from torch import nn
from torch.distributions import Normal

EPS = 1e-8  # fix


class SquashedActor(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, track):
        mean, log_std = self.net(track).chunk(2, dim=-1)
        dist = Normal(mean, log_std.clamp(-3, 1).exp())
        raw = dist.rsample()
        action = torch.tanh(raw)
        inside = action.clamp(-1 + EPS, 1 - EPS)  # fix
        log_prob = dist.log_prob(raw) - torch.log(1 - inside**2)  # fix
        return action, log_prob.sum(-1)


def lap_reward(track, action):
    throttle, steering = action.unbind(-1)
    return 3 * throttle - (steering - 0.5 * track[:, 0].tanh()) ** 2


def train(updates=700, alpha=0.002):
    actor = SquashedActor()
    optimizer = torch.optim.Adam(actor.parameters(), lr=1e-3)
    for update in range(updates):
        track = torch.randn(64, 3)
        track[:, 2].exponential_(0.5)
        action, log_prob = actor(track)
        reward = lap_reward(track, action)
        loss = (alpha * log_prob - reward).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if update % 50 == 0:
            print(f"update {update} reward {reward.mean().item():.3f}")


if __name__ == "__main__":
    torch.manual_seed(18)
    train()
