"""A GRU agent remembers a cue while it walks down a corridor."""
# kind: healthy

import torch
from torch import nn


class Walker(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.cell = nn.GRUCell(2, width)
        self.turn = nn.Linear(width, 1)
        self.value = nn.Linear(width, 1)

    def forward(self, views, hidden):
        for view in views:
            hidden = self.cell(view, hidden)
        return self.turn(hidden)[:, 0], self.value(hidden)[:, 0], hidden


torch.manual_seed(48)
walker = Walker()
optimizer = torch.optim.Adam(walker.parameters(), lr=5e-3)
hidden = torch.zeros(32, 16)

for lap in range(600):
    cue = torch.randint(2, (32,)).float()
    views = 0.2 * torch.randn(5, 32, 2)
    views[0, :, 0] += 2 * cue - 1
    logit, value, hidden = walker(views, hidden.detach())
    dist = torch.distributions.Bernoulli(logits=logit)
    turn = dist.sample()
    reward = (turn == cue).float()
    error = reward - value
    loss = (0.5 * error**2 - dist.log_prob(turn) * error.detach()).mean()
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(walker.parameters(), 0.5)
    optimizer.step()
    if lap % 60 == 0:
        print("lap", lap, "success", reward.mean().item())
