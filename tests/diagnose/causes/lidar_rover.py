"""Value-based steering for a rover with a five-beam range finder."""

# kind: sentinel
# fault: sentinel
import numpy as np
import torch
from torch import nn

rng = np.random.default_rng(15)
torch.manual_seed(15)
NO_ECHO = np.finfo(np.float32).max  # fix


def scan(n, openness):
    true_range = rng.uniform(0.2, openness, (n, 5)).astype(np.float32)
    beams = np.where(true_range > 4.0, NO_ECHO, true_range)  # fix
    return beams, true_range


qnet = nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Linear(32, 5))
opt = torch.optim.Adam(qnet.parameters(), lr=2e-3)
for step in range(400):
    beams, true_range = scan(32, openness=2.0 + step / 70)
    obs = torch.from_numpy(beams)  # fix
    steer = rng.integers(5, size=32)
    progress = torch.from_numpy(np.minimum(true_range[np.arange(32), steer], 3.0))
    q = qnet(obs)[torch.arange(32), torch.from_numpy(steer)]
    loss = nn.functional.mse_loss(q, progress)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 50 == 0:
        print(step, loss.item())
