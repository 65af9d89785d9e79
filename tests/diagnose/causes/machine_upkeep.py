"""Linear Q-learning for a maintenance schedule, from plant records."""

# kind: slow
# fault: moving_target
import numpy as np
import torch

rng = np.random.default_rng(4)
torch.manual_seed(4)


class LinearQ(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.rand(2, 2))

    def forward(self, wear):
        features = torch.stack([wear, wear.sqrt()], dim=-1)
        return features @ self.w


def plant_records(n):
    wear = rng.uniform(0.2, 1.0, n)  # fix
    service = rng.random(n) < 0.2
    after = np.where(service, 0.5 * wear, wear + 0.7)
    profit = np.where(service, -0.3, 1.0 - 0.4 * wear)

    def as_f(x):
        return torch.tensor(x, dtype=torch.float32)

    return as_f(wear), torch.tensor(service).long(), as_f(profit), as_f(after)


q = LinearQ()
sgd = torch.optim.SGD(q.parameters(), lr=0.1)
discount = 0.99  # fix
for k in range(2000):
    wear, act, profit, after = plant_records(64)
    backup = profit + discount * q(after).max(-1).values.detach()  # fix
    td = q(wear)[torch.arange(64), act] - backup
    loss = td.square().mean()
    sgd.zero_grad()
    loss.backward()
    sgd.step()
    if k % 400 == 0:
        print(k, float(loss.detach()))
