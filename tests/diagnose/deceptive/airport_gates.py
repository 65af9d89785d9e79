"""Policy gradient that sends each arriving aircraft to the nearest gate that is still free."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(10)
GATES, UPDATES = 7, 150
policy = nn.Sequential(nn.Embedding(GATES, 16), nn.Linear(16, GATES))
opt = torch.optim.Adam(policy.parameters(), lr=0.02)


def arrivals(n):
    home = torch.randint(GATES, (n,))
    free = torch.rand(n, GATES) < 0.5
    free[torch.arange(n), torch.randint(GATES, (n,))] = True
    walk = (torch.arange(GATES) - home[:, None]).abs().float().masked_fill(~free, torch.inf)
    return home, free, walk


@torch.no_grad()
def nearest_rate():
    home, free, walk = arrivals(500)
    shortlist = policy(home).masked_fill(~free, -torch.inf).topk(3).indices
    return (walk.gather(1, shortlist[:, :1]).squeeze(1) == walk.amin(1)).float().mean().item()


before = nearest_rate()
for _ in range(UPDATES):
    home, free, walk = arrivals(96)
    logp = policy(home).masked_fill(~free, -torch.inf).log_softmax(-1)
    gate = torch.multinomial(logp.exp(), 1)
    reward = walk.amin(1, keepdim=True) - walk.gather(1, gate)
    bonus = -(logp.exp() * torch.where(free, logp, 0.0)).sum(-1).mean()
    loss = -((reward - reward.mean()) * logp.gather(1, gate)).mean() - 0.05 * bonus
    opt.zero_grad()
    loss.backward()
    opt.step()
    with torch.no_grad():
        entropy = -torch.nan_to_num(logp.exp() * logp).sum(-1).mean().item()

torch.save(policy.state_dict(), "gates.pt")
print(f"nearest free gate {before:.2f} -> {nearest_rate():.2f}, entropy {entropy:.2f}")
