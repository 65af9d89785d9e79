"""The faulty line is inside a TorchScript module."""

import torch
from torch import nn


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def forward(self, obs):
        action = self.layer(obs).tanh()
        return torch.log(1 - action * action)  # origin: log forward


torch.manual_seed(0)
policy = torch.jit.script(Policy())
opt = torch.optim.Adam(policy.parameters(), lr=1e-1)
for _ in range(100):
    loss = policy(torch.randn(16, 3)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
