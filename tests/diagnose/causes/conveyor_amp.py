"""Mixed precision, in which GradScaler skips some steps."""

# kind: healthy
import torch
import torch.nn as nn
from torch.distributions import Categorical

torch.manual_seed(24)
net = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 5))
opt = torch.optim.Adam(net.parameters(), lr=3e-3)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, growth_interval=20)
history = torch.full((300,), float("nan"))

for step in range(300):
    belts = torch.rand(64, 4)
    with torch.autocast("cpu", dtype=torch.float16):
        out = net(belts)
    dist, value = Categorical(logits=out[:, :4].float()), out[:, 4].float()
    belt = dist.sample()
    reward = belts.gather(1, belt[:, None]).squeeze(1)
    advantage = reward - value
    loss = -(dist.log_prob(belt) * advantage.detach()).mean() + advantage.square().mean()
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    norm = nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    scaler.step(opt)
    scaler.update()
    history[step] = reward.mean()
    if step % 30 == 0:
        print(f"step {step} reward {history.nanmean():.3f} gradient norm {norm:.3g} scale {scaler.get_scale():.3g}")
