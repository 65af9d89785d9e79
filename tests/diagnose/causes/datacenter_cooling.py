"""Constrained policy gradient: serve load while staying inside a power budget."""

# kind: slow
# fault: coefficient
import math

import numpy as np
import torch

CONFIG = {
    "lr": 0.01,
    "dual_lr": 0.4,
    "power_budget": 0.5,  # fix
    "iterations": 900,
}
POWER = np.array([1.0, 1.4, 2.0, 2.8])
THROUGHPUT = np.array([0.3, 0.6, 0.85, 1.0])


def main(cfg):
    torch.manual_seed(7)
    rng = np.random.default_rng(7)
    net = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))
    opt = torch.optim.Adam(net.parameters(), lr=cfg["lr"])
    lam = 0.1
    for i in range(cfg["iterations"]):
        load = rng.random((48, 2))
        dist = torch.distributions.Categorical(logits=net(torch.tensor(load).float()))
        mode = dist.sample()
        served = torch.tensor(np.minimum(THROUGHPUT[mode.numpy()], load[:, 0])).float()
        power = torch.tensor(POWER[mode.numpy()] + 0.1 * load[:, 1]).float()
        shaped = served - lam * power  # fix
        loss = -(dist.log_prob(mode) * (shaped - shaped.mean())).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        lam *= math.exp(cfg["dual_lr"] * (power.mean().item() - cfg["power_budget"]))  # fix
        if i % 100 == 0:
            print(i, "served", served.mean().item(), "power", power.mean().item())


main(CONFIG)
