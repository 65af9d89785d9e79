"""A raw feature outgrows float16, and GradScaler skips every step from then on."""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt, scaler = torch.optim.Adam(net.parameters(), lr=1e-3), torch.amp.GradScaler("cpu", init_scale=256.0)
for step in range(120):
    observations = torch.randn(16, 4)
    observations[:, 0] = 0 if step < 50 else 1e5 + step  # fix
    with torch.autocast("cpu", dtype=torch.float16):
        values = net(observations)  # origin: _to_copy forward sentinel
    opt.zero_grad()
    scaler.scale((values.float() - 1).square().mean()).backward()
    scaler.step(opt)
    scaler.update()
