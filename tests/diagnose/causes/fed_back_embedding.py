"""Node embeddings are fed back through a residual layer at every step and never reset."""

# kind: slow
# fault: feedback
import torch
from torch import nn

torch.manual_seed(0)
adjacency = (torch.rand(12, 12) < 0.3).float() / 4
message, norm, head = nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 1)
opt = torch.optim.Adam([*message.parameters(), *norm.parameters(), *head.parameters()], lr=1e-4)
memory = torch.zeros(12, 16)
for _step in range(800):
    demand = torch.randn(12, 16)
    embedding = memory + 0.25 * message(adjacency @ memory + demand).relu()  # fix
    value = head(norm(embedding))[:, 0]
    loss = (value - demand[:, 0]).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    memory = embedding.detach()  # fix
