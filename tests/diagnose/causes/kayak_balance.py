"""Policy gradient that keeps kayaks upright."""

# kind: comparison
import torch
import torch.nn as nn
from torch.distributions import Normal

torch.manual_seed(9)
BOATS = 64
policy = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.Adam(policy.parameters(), lr=5e-3)
roll = torch.zeros(BOATS)


def heel_angle(roll):
    gravity = torch.stack([9.81 * roll.sin(), 9.81 * roll.cos()], 1)
    return torch.acos(gravity[:, 1] / 9.8)  # fix


def paddle(roll, stroke):
    wave = 0.08 * torch.randn(BOATS)
    swamped = (torch.rand(BOATS) < 0.004) | (roll.abs() > 2)
    roll = torch.where(swamped, torch.pi, roll + 0.2 * roll.sin() + 0.3 * stroke.clamp(-1, 1) * roll.cos() + wave)
    capsized = heel_angle(roll) > 1.2  # fix
    return torch.where(capsized, 0.0, roll), roll.cos()


for update in range(160):
    log_probs, rewards = [], []
    for _ in range(6):
        dist = Normal(policy(torch.stack([roll.sin(), roll.cos()], 1)).squeeze(1), 0.3)
        stroke = dist.sample()
        roll, reward = paddle(roll, stroke)
        log_probs.append(dist.log_prob(stroke))
        rewards.append(reward)
    rewards = torch.stack(rewards)
    loss = -(torch.stack(log_probs) * (rewards - rewards.mean())).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if update % 20 == 0:
        print(f"update {update} reward {rewards.mean():.3f}")
print(f"final reward {rewards.mean():.3f}")
