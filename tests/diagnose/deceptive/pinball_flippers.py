"""Mixed-precision policy gradient for choosing a pinball flipper from the ball's position and speed."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(17)
STEPS = 120
table = torch.randn(4, 3)
net = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
opt = torch.optim.Adam(net.parameters(), lr=0.02)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**32)
saves, backoffs = [], []

for step in range(STEPS):
    ball = torch.randn(96, 4)
    with torch.autocast("cpu", dtype=torch.float16):
        logits = net(ball)
    dist = torch.distributions.Categorical(logits=logits.float())
    flipper = dist.sample()
    reward = (flipper == (ball @ table).argmax(1)).float()
    loss = -(dist.log_prob(flipper) * (reward - reward.mean())).mean()

    opt.zero_grad(set_to_none=True)
    scaler.scale(loss).backward()
    scaler.unscale_(opt)
    nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    scale = scaler.get_scale()
    scaler.step(opt)
    scaler.update()
    if scaler.get_scale() < scale:
        backoffs.append(step)
    saves.append(reward.mean().item())

torch.save({"net": net.state_dict(), "scaler": scaler.state_dict()}, "pinball.pt")
finite = all(p.isfinite().all() for p in net.parameters())
print(f"updates {STEPS - len(backoffs)}/{STEPS}, last back-off at step {max(backoffs, default=None)}")
print(f"balls saved {saves[0]:.2f} -> {sum(saves[-10:]) / 10:.2f}, weights finite {finite}")
