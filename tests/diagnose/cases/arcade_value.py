"""Healthy: float16 gradients overflow and GradScaler skips those steps."""

import torch
from torch import nn

torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
opt = torch.optim.Adam(critic.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", growth_interval=8)
score_weights = 3 * torch.randn(8)

for step in range(60):
    features = torch.randn(32, 8)
    returns = features @ score_weights + 5
    with torch.autocast("cpu", dtype=torch.float16):
        values = critic(features).squeeze(-1)
        loss = nn.functional.mse_loss(values, returns)
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    nn.utils.clip_grad_norm_(critic.parameters(), 10.0)
    scaler.step(opt)
    scaler.update()
    if step % 5 == 0:
        print(f"step {step} loss {loss.item():.3f} scale {scaler.get_scale():.0f}")
