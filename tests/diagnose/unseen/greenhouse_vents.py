"""Policy gradient for opening greenhouse vents to hold a temperature."""
# kind: slow

import torch
from torch import nn
from torch.distributions import Normal

ENTROPY_BONUS = 0.4  # fix
HOUSES = 64


class VentPolicy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 2))
        self.log_std = nn.Parameter(torch.zeros(2))

    def forward(self, weather):
        std = self.log_std.exp()  # fix
        return Normal(self.body(weather), std)


def comfort(weather, opening):
    heat = 0.4 * weather[:, 0] + 0.2 * weather[:, 1]
    cooling = 0.25 * opening.clamp(-1, 1).sum(-1)
    return -(heat - cooling).abs()


def main():
    torch.manual_seed(3)
    policy = VentPolicy()
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.03)
    for day in range(2400):
        weather = torch.randn(HOUSES, 3)
        dist = policy(weather)
        opening = dist.sample()
        reward = comfort(weather, opening)
        advantage = reward - reward.mean()
        pg_loss = -(dist.log_prob(opening).sum(-1) * advantage).mean()
        loss = pg_loss - ENTROPY_BONUS * dist.entropy().sum(-1).mean()  # fix
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if day % 200 == 0:
            print(f"day {day} comfort {reward.mean():.3f} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
