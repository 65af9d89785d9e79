"""Maze explorer with a prediction-error bonus standardised by running statistics."""

# kind: slow
# fault: feedback
import numpy as np
import torch
import torch.nn.functional as F

torch.manual_seed(14)
SIZE, N = 12, 32
policy = torch.nn.Linear(SIZE, 2)
frozen = torch.nn.Linear(SIZE, 4).requires_grad_(False)
predictor = torch.nn.Linear(SIZE, 4)
opt = torch.optim.Adam([*policy.parameters(), *predictor.parameters()], lr=1e-3)
stats = {"mean": np.float32(0.0), "var": np.float32(1.0)}


def standardise(bonus, rate=0.1):
    stats["mean"] += rate * (stats["mean"] - bonus.mean())  # fix
    stats["var"] += rate * (bonus.var() - stats["var"])
    return (bonus - stats["mean"]) / np.sqrt(stats["var"] + 1e-4)


cell = torch.zeros(N, dtype=torch.long)
for it in range(1300):
    dist = torch.distributions.Categorical(logits=policy(F.one_hot(cell, SIZE).float()))
    move = dist.sample()
    cell = (cell + 2 * move - 1).clamp(0, SIZE - 1)
    seen = F.one_hot(cell, SIZE).float()
    error = (predictor(seen) - frozen(seen)).pow(2).mean(1)
    bonus = torch.from_numpy(standardise(error.detach().numpy())).float()
    reward = (cell == SIZE - 1).float() + 0.1 * bonus
    loss = error.mean() - (dist.log_prob(move) * reward).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if it % 200 == 0:
        print(it, "furthest cell", cell.max().item())
