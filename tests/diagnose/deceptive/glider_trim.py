"""Gaussian policy gradient for trimming a glider's control surfaces from its air data."""

from dataclasses import dataclass

import torch


@dataclass
class Config:
    iterations: int = 300
    batch: int = 128
    lr_mean: float = 0.005
    lr_spread: float = 0.02
    seed: int = 1


def train(cfg):
    ideal = torch.randn(4, 2) * 0.5
    mean = torch.nn.Linear(4, 2)
    spread = torch.nn.Parameter(torch.full((2,), 0.7))
    opt = torch.optim.Adam([{"params": mean.parameters()}, {"params": [spread], "lr": cfg.lr_spread}], lr=cfg.lr_mean)
    history = []
    for _ in range(cfg.iterations):
        air = torch.randn(cfg.batch, 4)
        mu, sigma = mean(air), spread  # fix
        trim = (mu + sigma * torch.randn_like(mu)).detach()
        reward = -(trim - air @ ideal).square().sum(-1)
        with torch.no_grad():
            baseline = -(mu - air @ ideal).square().sum(-1)
        logp = -0.5 * ((trim - mu) / sigma) ** 2 - sigma.log()  # origin
        loss = -(logp.sum(-1) * (reward - baseline)).mean()
        value = float(loss.detach())
        if value != value:
            break
        opt.zero_grad()
        loss.backward()
        opt.step()
        history.append(reward.mean().item())
    return mean, history


if __name__ == "__main__":
    torch.set_num_threads(1)
    config = Config()
    torch.manual_seed(config.seed)
    model, returns = train(config)
    torch.save(model.state_dict(), "glider.pt")
    print(f"updates {len(returns)}/{config.iterations}, return {returns[0]:.2f} -> {returns[-1]:.2f} (best 0)")
