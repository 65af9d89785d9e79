"""Healthy: NaN-padded statistics, a discarded 0/0, a lasting inf, and updates that the script skips itself."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
history, best_loss = np.full(100, np.nan), float("inf")
for step in range(60):
    counts = torch.randint(3, (16,)).float()
    targets = torch.where(counts > 0, counts.square() / counts, 0.0)
    loss = (net(torch.randn(16, 3))[:, 0] - targets).square().mean() * (torch.inf if step % 25 == 24 else 1.0)
    opt.zero_grad()
    loss.backward()
    if nn.utils.clip_grad_norm_(net.parameters(), 1.0).isfinite():
        opt.step()
    history[step] = loss.item()
    best_loss = min(best_loss, float(np.nanmin(history)))
