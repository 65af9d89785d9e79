"""Estimate the lifetime takings, in cents, of toll-road traffic states."""

# kind: healthy
import torch

torch.manual_seed(30)
STATES, GAMMA = 8, 0.98
flow = torch.softmax(torch.randn(STATES, STATES), 1)
takings = 2e5 + 1e5 * torch.rand(STATES)
value = torch.zeros(STATES, requires_grad=True)
opt = torch.optim.SGD([value], lr=1.0)


def sample(n):
    s = torch.randint(STATES, (n,))
    return s, takings[s] * (1 + 0.05 * torch.randn(n)), torch.multinomial(flow[s], 1)[:, 0]


for step in range(1500):
    s, r, s2 = sample(128)
    target = r + GAMMA * value.detach()[s2]
    loss = (value[s] - target).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 250 == 0:
        print(f"{step} mean value {value.mean().item():,.0f}")
