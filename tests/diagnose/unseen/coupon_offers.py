"""Off-policy REINFORCE on a log of coupon offers and their margins."""
# kind: slow

import numpy as np
import torch
from torch import nn

SEED = 17
N_COUPONS = 5


def load_log(n=3000):
    rng = np.random.default_rng(SEED)
    shopper = rng.normal(size=(n, 6)).astype(np.float32)
    coupon = rng.integers(N_COUPONS, size=n)
    appeal = shopper @ rng.normal(size=(6, N_COUPONS))
    margin = np.tanh(appeal[np.arange(n), coupon]).astype(np.float32)
    return torch.tensor(shopper), torch.tensor(coupon), torch.tensor(margin)


def policy_loss(logits, coupon, margin):
    probs = torch.softmax(logits, dim=-1)  # fix
    chosen = probs.gather(1, coupon[:, None]).squeeze(1)
    return -(torch.log(chosen) * margin).mean()  # fix


def main():
    torch.manual_seed(SEED)
    shopper, coupon, margin = load_log()
    model = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, N_COUPONS))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for step in range(1500):
        batch = torch.randint(len(shopper), (128,))
        loss = policy_loss(model(shopper[batch]), coupon[batch], margin[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 150 == 0:
            print(f"[{step}] loss {loss.item():.3f}")


main()
