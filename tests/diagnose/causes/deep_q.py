"""A deep Q-network bootstraps from itself on actions and states that it never trains on."""

# kind: slow
# fault: moving_target
import torch
from torch import nn

GAMMA = 0.99
torch.manual_seed(0)
q = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
opt = torch.optim.SGD(q.parameters(), lr=2e-3)
for _step in range(800):
    obs, actions = torch.rand(32, 4), torch.randint(4, (32, 1))
    with torch.no_grad():
        best = q(1.6 * obs).max(dim=1).values  # fix
        target = obs[:, 0] + GAMMA * best  # fix
    chosen = q(obs).gather(1, actions)[:, 0]
    loss = (chosen - target).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
