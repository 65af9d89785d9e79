"""Behaviour cloning from recordings that are saved in shards."""

# kind: carried
# fault: division
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

rng = np.random.default_rng(13)
torch.manual_seed(13)
RECORDINGS, JOINTS = 12, 5


def record(path, uses_wrist):
    joints = rng.normal(0, 0.05, (200, JOINTS)).cumsum(0)
    if not uses_wrist:
        joints[:, 4] = 0.25
    low, high = joints.min(0), joints.max(0)  # fix
    scaled = 2 * (joints - low) / (high - low) - 1  # fix
    np.savez(path, obs=scaled[:-1].astype(np.float32), action=scaled[1:].astype(np.float32))


policy = nn.Sequential(nn.Linear(JOINTS, 64), nn.ReLU(), nn.Linear(64, JOINTS))
opt = torch.optim.Adam(policy.parameters(), lr=3e-3)

with tempfile.TemporaryDirectory() as folder:
    for recording in range(RECORDINGS):
        record(Path(folder) / f"recording{recording:02}.npz", uses_wrist=recording != 8)
    for path in sorted(Path(folder).glob("*.npz")):
        with np.load(path) as shard:
            dataset = torch.utils.data.TensorDataset(torch.from_numpy(shard["obs"]), torch.from_numpy(shard["action"]))
        for obs, action in torch.utils.data.DataLoader(dataset, batch_size=20, shuffle=True):
            loss = F.l1_loss(policy(obs), action)
            opt.zero_grad()
            loss.backward()
            opt.step()
        print(f"{path.name} loss {loss:.4f}")
