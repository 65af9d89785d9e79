"""The faulty line is inside a TorchScript module that has long been optimised, and fails only in backward."""

import torch
from torch import nn


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def forward(self, obs):
        action = self.layer(obs).tanh()
        return (1 - action * action).sqrt()  # origin: sqrt backward root


torch.manual_seed(0)
policy = torch.jit.script(Policy())
opt = torch.optim.Adam(policy.parameters(), lr=3e-2)
for _ in range(600):
    loss = policy(torch.randn(16, 3)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
