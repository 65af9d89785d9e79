"""Attend over a padded list of auction lots and bid on one."""

# kind: healthy
import torch
from torch import nn

torch.manual_seed(33)
embed = nn.Linear(3, 16)
query = nn.Linear(16, 16)
opt = torch.optim.AdamW([*embed.parameters(), *query.parameters()], lr=3e-3)


def lot_log_probs(lots, present):
    keys = torch.tanh(embed(lots))
    context = (keys * present[..., None]).sum(1) / present.sum(1, keepdim=True)
    scores = torch.einsum("bd,bld->bl", query(context), keys)
    return torch.log_softmax(scores + (1 - present) * -1e9, dim=-1)


for step in range(700):
    lots = torch.randn(48, 8, 3)
    present = (torch.arange(8) < torch.randint(2, 9, (48, 1))).float()
    logp = lot_log_probs(lots, present)
    pick = torch.multinomial(logp.exp(), 1)
    margin = (lots[..., 0] - lots[..., 1]).gather(1, pick)
    entropy = -(logp.exp() * logp).sum(1).mean()
    loss = -(logp.gather(1, pick) * (margin - margin.mean())).mean() - 0.01 * entropy
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 100 == 0:
        print(step, margin.mean().item())
