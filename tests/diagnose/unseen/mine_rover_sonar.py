"""Steer a mine rover toward open tunnel using a ring of sonar readings."""
# kind: sentinel

import numpy as np
import torch
from torch import nn

BEAMS = 6
MAX_RANGE = 9.0
NO_ECHO = 1e30  # fix


class Tunnel:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def scan(self, n):
        self.walls = self.rng.gamma(3.0, 0.6, size=(n, BEAMS))
        return np.where(self.walls < MAX_RANGE, self.walls, NO_ECHO)  # fix

    def drive(self, heading):
        clearance = self.walls[np.arange(len(heading)), heading]
        return np.minimum(clearance, 3.0) - 1.0


class Brain(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(BEAMS, 32), nn.ReLU())
        self.pi = nn.Linear(32, BEAMS)
        self.v = nn.Linear(32, 1)

    def forward(self, ranges):
        h = self.features(ranges / MAX_RANGE)  # fix
        return torch.distributions.Categorical(logits=self.pi(h)), self.v(h)[:, 0]


torch.manual_seed(23)
tunnel, brain = Tunnel(23), Brain()
opt = torch.optim.Adam(brain.parameters(), lr=3e-3)
for leg in range(700):
    ranges = torch.as_tensor(tunnel.scan(32), dtype=torch.float32)  # fix
    dist, value = brain(ranges)
    heading = dist.sample()
    progress = torch.as_tensor(tunnel.drive(heading.numpy()), dtype=torch.float32)
    delta = progress - value
    loss = (delta.square() - dist.log_prob(heading) * delta.detach()).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if leg % 70 == 0:
        print(f"leg {leg} progress {progress.mean():.2f}")
