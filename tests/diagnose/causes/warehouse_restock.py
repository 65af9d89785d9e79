"""Restocking agent that buckets days of stock cover into a learned table."""

# kind: hidden
# fault: division
import numpy as np
import torch

rng = np.random.default_rng(17)
torch.manual_seed(17)
BUCKETS = 10
table = torch.nn.Embedding(BUCKETS, 4)
opt = torch.optim.Adam(table.parameters(), lr=0.02)


def bucket(stock, demand):
    cover = stock / demand  # fix
    return torch.from_numpy(np.clip(cover, 0, BUCKETS - 1).astype(np.int64))  # fix


stock = np.full(8, 20.0)
demand = np.full(8, 6.0)
for day in range(1500):
    state = bucket(stock, demand)
    q = table(state)
    order = torch.where(torch.rand(8) < 0.2, torch.randint(4, (8,)), q.argmax(1))
    demand = rng.poisson(6.0, 8).astype(float)
    available = np.minimum(stock + 3 * order.numpy(), 40)
    sold = np.minimum(available, demand)
    stock = available - sold
    profit = torch.tensor(sold - 0.3 * stock - 1.5 * order.numpy(), dtype=torch.float32)
    target = profit + 0.8 * table(bucket(stock, demand)).max(1).values.detach()
    loss = torch.nn.functional.smooth_l1_loss(q.gather(1, order[:, None])[:, 0], target)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if day % 250 == 0:
        print("day", day, "profit", profit.mean().item())
