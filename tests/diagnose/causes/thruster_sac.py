"""Entropy-regularised thruster trim with a learned temperature."""

# kind: healthy
import torch
from torch import nn

torch.manual_seed(35)
actor = nn.Linear(2, 4)
log_alpha = nn.Parameter(torch.tensor(-6.0))
pi_opt = torch.optim.Adam(actor.parameters(), lr=0.01)
alpha_opt = torch.optim.Adam([log_alpha], lr=0.03)
TARGET_ENTROPY = -2.0

for step in range(1200):
    drift = torch.rand(64, 2) - 0.5
    mean, log_std = actor(drift).chunk(2, -1)
    base = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
    raw = base.rsample()
    thrust = raw.tanh()
    logp = (base.log_prob(raw) - torch.log(1 - thrust**2 + 1e-6)).sum(-1)
    reward = -500 * (thrust + drift).pow(2).sum(-1)
    pi_loss = (log_alpha.exp().detach() * logp - reward).mean()
    pi_opt.zero_grad()
    pi_loss.backward()
    pi_opt.step()
    alpha_loss = -log_alpha * (logp.detach().mean() + TARGET_ENTROPY)
    alpha_opt.zero_grad()
    alpha_loss.backward()
    alpha_opt.step()
    if step % 150 == 0:
        print(f"{step} alpha {log_alpha.exp().item():.4g} entropy {-logp.mean().item():.2f}")
