"""Correlation edge weights sum to a negative degree, and GCNConv raises it to the power -0.5; the same op makes a
harmless inf for the isolated cash node on every step.

After the mechanism in https://github.com/pyg-team/pytorch_geometric/issues/795
"""

import torch
from torch import nn
from torch.distributions import Categorical
from torch_geometric.nn import GCNConv

torch.manual_seed(0)
STOCKS = 8
edge_index = (1 - torch.eye(STOCKS)).nonzero().t()
exposure = torch.linspace(0.4, 1.5, STOCKS)


class Allocator(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(4, 16, add_self_loops=False)
        self.head = nn.Linear(16 + 4, 1)

    def forward(self, x, edge_weight):
        h = self.conv(x, edge_index, edge_weight).tanh()  # origin: pow_ forward root
        return self.head(torch.cat([h, x], dim=1)).squeeze(-1)


policy = Allocator()
opt = torch.optim.Adam(policy.parameters(), lr=1e-2)

for day in range(80):
    returns = exposure[:, None] * torch.randn(1, 25) + 0.8 * torch.randn(STOCKS, 25)
    edge_weight = torch.corrcoef(returns[:, :-1])[edge_index[0], edge_index[1]]
    returns = torch.cat([returns, torch.zeros(1, 25)])
    dist = Categorical(logits=policy(returns[:, -5:-1], edge_weight))
    picks = dist.sample((32,))
    profit = returns[picks, -1] + 0.5 * returns[picks, -2]
    loss = -(dist.log_prob(picks) * (profit - profit.mean())).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if day % 5 == 0:
        print(f"day {day} profit {profit.mean():.3f}")
