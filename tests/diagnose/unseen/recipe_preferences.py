"""Direct preference optimisation on pairs of rated recipes."""
# kind: healthy

import copy

import torch
import torch.nn.functional as F
from torch import nn

DINERS, DISHES, BETA, STEPS = 20, 30, 0.1, 900

torch.manual_seed(55)
liking = torch.randn(DINERS, DISHES)
model = nn.Sequential(nn.Embedding(DINERS, 24), nn.Linear(24, DISHES))
reference = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=STEPS)


def margin(net, diner, pair):
    log_probs = F.log_softmax(net(diner), dim=-1).gather(1, pair)
    return log_probs[:, 0] - log_probs[:, 1]


for step in range(STEPS):
    diner = torch.randint(DINERS, (64,))
    pair = torch.rand(64, DISHES).topk(2).indices
    order = liking[diner].gather(1, pair).argsort(dim=1, descending=True)
    pair = pair.gather(1, order)
    gap = BETA * (margin(model, diner, pair) - margin(reference, diner, pair))
    loss = -F.logsigmoid(gap).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.3f} margin {gap.mean().item():.2f}")
