"""Clone a scripted welding controller with a Gaussian policy."""
# kind: slow

import torch
from torch import nn


class WeldPolicy(nn.Module):
    def __init__(self, n_obs, n_act):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(n_obs, 32), nn.Tanh())
        self.mu = nn.Linear(32, n_act)
        self.log_var = nn.Parameter(torch.zeros(n_act))
        self.register_buffer("enabled", torch.tensor([1.0, 1.0, 0.0]))

    def nll(self, obs, action):
        mean = self.mu(self.trunk(obs)) * self.enabled  # fix
        var = torch.exp(self.log_var)  # fix
        per_axis = 0.5 * ((action - mean) ** 2 / var + self.log_var)  # fix
        return per_axis.sum(-1).mean()  # fix


def demonstrations(n):
    seam = torch.randn(n, 4)
    sideways = 0.6 * seam[:, 0] - 0.2 * seam[:, 1] + 0.2 * torch.randn(n)
    travel = 0.5 + 0.3 * seam[:, 2].tanh() + 0.2 * torch.randn(n)
    tilt = torch.zeros(n)  # fix
    return seam, torch.stack([sideways, travel, tilt], dim=1)


def fit(epochs=70, batch_size=64):
    seam, action = demonstrations(2048)
    policy = WeldPolicy(4, 3)
    opt = torch.optim.SGD(policy.parameters(), lr=0.01, momentum=0.9)
    for epoch in range(epochs):
        for rows in torch.randperm(len(seam)).split(batch_size):
            loss = policy.nll(seam[rows], action[rows])
            opt.zero_grad()
            loss.backward()
            opt.step()
        if epoch % 5 == 0:
            print(f"epoch {epoch:2d}  nll {loss.item():.3f}")
    return policy


if __name__ == "__main__":
    torch.manual_seed(6)
    fit()
