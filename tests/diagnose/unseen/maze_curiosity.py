"""Explore a grid with a random-network-distillation bonus."""
# kind: healthy

import torch
from torch import nn

SIZE, AGENTS = 9, 32
MOVES = torch.tensor([[0, 1], [1, 0], [0, -1], [-1, 0]])


def network(outputs):
    return nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, outputs))


def explore(steps):
    policy, predictor = network(4), network(8)
    teacher = network(8).requires_grad_(False)
    optimizer = torch.optim.Adam([*policy.parameters(), *predictor.parameters()], 3e-3)
    cell = torch.zeros(AGENTS, 2, dtype=torch.long)
    visited = torch.zeros(SIZE, SIZE, dtype=torch.bool)
    bonus_var = 1.0
    for step in range(steps):
        dist = torch.distributions.Categorical(logits=policy(cell / SIZE))
        move = dist.sample()
        cell = (cell + MOVES[move]).clamp(0, SIZE - 1)
        visited[cell[:, 0], cell[:, 1]] = True
        surprise = (predictor(cell / SIZE) - teacher(cell / SIZE)).square().mean(1)
        bonus_var = 0.98 * bonus_var + 0.02 * surprise.var().item()
        bonus = (surprise - surprise.mean()).detach() / (bonus_var + 1e-8) ** 0.5
        pg = (dist.log_prob(move) * bonus + 0.1 * dist.entropy()).mean()
        optimizer.zero_grad()
        (surprise.mean() - pg).backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: {int(visited.sum())} cells seen")


torch.manual_seed(54)
explore(800)
