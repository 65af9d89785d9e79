"""Distil a rule-based traffic controller, then keep training on its own rollouts."""

# kind: healthy
import numpy as np
import torch
import torch.nn.functional as F

rng = np.random.default_rng(34)
torch.manual_seed(34)
student = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
opt = torch.optim.Adam(student.parameters(), lr=0.02)
queues = rng.integers(0, 10, (32, 4))
cars_served = 0

for tick in range(1200):
    obs = torch.tensor(queues, dtype=torch.float32)
    logits = student(obs)
    loss = F.cross_entropy(logits, torch.from_numpy(queues.argmax(1)))
    opt.zero_grad()
    loss.backward()
    opt.step()
    green = logits.argmax(1).numpy()
    leaving = np.minimum(queues[np.arange(32), green], 8)
    queues[np.arange(32), green] -= leaving
    queues = np.minimum(queues + rng.poisson(1.5, queues.shape), 30)
    cars_served += int(leaving.sum())
    if tick % 200 == 0:
        print(tick, cars_served, f"top logit {logits.max().item():.1f}")
