"""Record reaching demonstrations to disk, then run advantage-weighted regression."""

# kind: carried
# fault: division
import tempfile
from pathlib import Path

import numpy as np
import torch


def record(path, rng):
    hand = rng.integers(-20, 21, (6000, 2)) / 20
    goal = rng.integers(-20, 21, (6000, 2)) / 20
    offset = goal - hand
    direction = offset / np.linalg.norm(offset, axis=1, keepdims=True)  # fix
    noise = rng.normal(0, 0.2, (6000, 2))
    np.savez(path, obs=np.hstack([hand, goal]), act=direction + noise, rew=-np.abs(noise).sum(1))


def fit(path):
    with np.load(path) as f:
        obs, act, rew = (torch.tensor(f[k], dtype=torch.float32) for k in ("obs", "act", "rew"))
    weight = torch.exp(rew - rew.mean()).clamp(max=5)
    net = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    opt = torch.optim.Adam(net.parameters(), lr=3e-3)
    for step in range(500):
        i = torch.randint(len(obs), (16,))
        loss = (weight[i] * (net(obs[i]) - act[i]).pow(2).sum(1)).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        if step % 100 == 0:
            print(step, loss.item())


if __name__ == "__main__":
    torch.manual_seed(22)
    with tempfile.TemporaryDirectory() as folder:
        demos = Path(folder) / "demos.npz"
        record(demos, np.random.default_rng(22))
        fit(demos)
