"""Evaluate a ferry docking autopilot with TD learning and a target network."""
# kind: slow

import copy

import torch
from torch import nn

GAMMA = 0.95
TAU = 0.02


def soft_update(target, source):
    with torch.no_grad():
        for t, s in zip(target.parameters(), source.parameters(), strict=True):
            t.copy_(t + TAU * (t - s))  # fix


def autopilot_transitions(n):
    state = torch.rand(n, 2) * 2 - 1
    offset, drift = state.unbind(1)
    thrust = (-1.5 * offset - drift).clamp(-1, 1)
    drift = drift + 0.2 * thrust + 0.02 * torch.randn(n)
    offset = offset + 0.2 * drift
    reward = -offset.abs() - 0.1 * thrust.abs()
    return state, reward, torch.stack([offset, drift], dim=1)


def evaluate(updates):
    critic = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 1))
    target = copy.deepcopy(critic)
    optimizer = torch.optim.Adam(critic.parameters(), lr=1e-3)
    criterion = nn.MSELoss()
    for n in range(updates):
        state, reward, following = autopilot_transitions(64)
        with torch.no_grad():
            backup = reward + GAMMA * target(following).squeeze(1)
        loss = criterion(critic(state).squeeze(1), backup)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        soft_update(target, critic)
        if n % 250 == 0:
            print(f"update {n}, bellman error {loss.item():.4g}")
    return critic


if __name__ == "__main__":
    torch.manual_seed(12)
    evaluate(2000)
