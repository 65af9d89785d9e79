"""A two-hot reward model for traffic lights."""

# kind: hidden
# fault: division
import numpy as np
import torch
import torch.nn as nn

rng = np.random.default_rng(10)
torch.manual_seed(10)
BINS = 31
centres = torch.linspace(-3, 3, BINS)
reward_head = nn.Sequential(nn.Linear(4, 32), nn.SiLU(), nn.Linear(32, 4 * BINS))
opt = torch.optim.Adam(reward_head.parameters(), lr=3e-3)


def run_phase(traffic, green):
    arrivals = rng.poisson(3.0 + 6.0 * traffic)
    waits = rng.exponential(2.0, arrivals[green])
    delay = waits.sum() / arrivals[green]  # fix
    return 0.3 * arrivals[green] - delay


def two_hot(value):
    position = (value.sign() * value.abs().log1p()).clamp(-2.99, 2.99).add(3) / 6 * (BINS - 1)
    low = position.floor().long()
    upper = (position - low)[:, None]
    return torch.zeros(len(value), BINS).scatter(1, low[:, None], 1 - upper).scatter(1, low[:, None] + 1, upper)


for step in range(300):
    traffic = rng.uniform(0.2, 1, (16, 4))
    logits = reward_head(torch.tensor(traffic, dtype=torch.float32)).view(16, 4, BINS)
    expected = (logits.softmax(-1) * centres).sum(-1).detach()
    green = (expected + 0.2 * torch.randn(16, 4)).argmax(1)
    reward = torch.tensor([run_phase(t, g) for t, g in zip(traffic, green.tolist(), strict=False)], dtype=torch.float32)
    loss = -(two_hot(reward) * logits[torch.arange(16), green].log_softmax(-1)).sum(1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 30 == 0:
        print(f"step {step} loss {loss:.3f} reward {reward.mean():.3f}")
