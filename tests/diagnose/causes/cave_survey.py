"""Exploration by counts, with an infinite bonus for what is unvisited."""

# kind: healthy
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

rng = np.random.default_rng(23)
torch.manual_seed(23)
ROOMS, MOVES = 40, np.array([-1, 1])
q = nn.Embedding(ROOMS, 2)
opt = torch.optim.Adam(q.parameters(), lr=5e-2)
visits = np.zeros((ROOMS, 2))
fund, total_return, room = 1.0, 0.0, np.zeros(16, int)

for step in range(600):
    with np.errstate(divide="ignore"):
        bonus = np.sqrt(2 * np.log(step + 2) / visits[room])
    values = q(torch.from_numpy(room))
    move = (values.detach().numpy() + bonus + rng.normal(0, 0.5, (16, 2))).argmax(1)
    np.add.at(visits, (room, move), 1)
    following = (room + MOVES[move]).clip(0, ROOMS - 1)
    reward = torch.tensor(following / ROOMS + visits[room, move] ** -0.5, dtype=torch.float32)
    target = reward + 0.9 * q(torch.from_numpy(following)).detach().max(1).values
    loss = F.mse_loss(values[torch.arange(16), move], target)
    opt.zero_grad()
    loss.backward()
    opt.step()
    room = following
    total_return += reward.sum().item()
    fund *= 1 + 0.2 * reward.mean().item()
    if step % 100 == 0:
        print(f"step {step} loss {loss:.3f} return {total_return:.0f} fund {fund:.3g} most visits {visits.max():.0f}")
