"""Record turbine pitch trials to disk, then fit a Q-function to the shards."""
# kind: carried

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

PITCHES = np.array([0.0, 4.0, 8.0, 12.0])


def record(path, rng, n=256):
    wind = rng.normal(9.0, 2.0, n)
    pitch = rng.integers(len(PITCHES), size=n)
    torque = np.sqrt(wind - 2.5) * np.cos(np.radians(4 * PITCHES[pitch]))  # fix
    strain = 0.02 * wind**2 / (1 + 0.3 * PITCHES[pitch])
    np.savez(path, wind=wind, pitch=pitch, reward=torque - strain)


def batches(path, size=32):
    with np.load(path) as shard:
        wind = torch.tensor(shard["wind"] / 10, dtype=torch.float32).unsqueeze(1)
        pitch = torch.tensor(shard["pitch"]).unsqueeze(1)
        reward = torch.tensor(shard["reward"], dtype=torch.float32).unsqueeze(1)
    for rows in torch.randperm(len(wind)).split(size):
        yield wind[rows], pitch[rows], reward[rows]


def fit(shards):
    q = nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, len(PITCHES)))
    optimizer = torch.optim.Adam(q.parameters(), lr=3e-3)
    for epoch in range(4):
        for path in shards:
            for wind, pitch, reward in batches(path):
                loss = nn.functional.mse_loss(q(wind).gather(1, pitch), reward)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        print(f"epoch {epoch} loss {loss.item():.4f}")


if __name__ == "__main__":
    torch.manual_seed(33)
    rng = np.random.default_rng(33)
    with tempfile.TemporaryDirectory() as folder:
        shards = [Path(folder) / f"week_{i:02d}.npz" for i in range(16)]
        for shard in shards:
            record(shard, rng)
        fit(shards)
