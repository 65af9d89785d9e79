"""Tune a tiny reply generator against a reward table with a KL penalty."""

# kind: slow
# fault: coefficient
import copy

import torch
from torch import nn
from torch.distributions import Categorical, kl_divergence

torch.manual_seed(6)


class KLController:
    def __init__(self, value, target):
        self.value = value
        self.target = target

    def update(self, kl):
        if kl > 1.5 * self.target:
            self.value *= 1.5  # fix
        elif kl < self.target / 1.5:
            self.value /= 1.5


policy = nn.Sequential(nn.Embedding(20, 16), nn.Dropout(0.2), nn.Linear(16, 12))  # fix
reference = copy.deepcopy(policy).requires_grad_(False)  # fix
reward_table = torch.randn(20, 12)
opt = torch.optim.AdamW(policy.parameters(), lr=1e-3)
ctl = KLController(value=0.05, target=0.005)  # fix

for step in range(500):
    prompts = torch.randint(20, (64,))
    pi = Categorical(logits=policy(prompts))
    ref = Categorical(logits=reference(prompts))
    replies = pi.sample()
    reward = reward_table[prompts, replies]
    kl = kl_divergence(pi, ref).mean()
    loss = -((reward - reward.mean()) * pi.log_prob(replies)).mean() + ctl.value * kl
    opt.zero_grad()
    loss.backward()
    opt.step()
    ctl.update(kl.item())
    if step % 50 == 0:
        print(f"step {step}: reward {reward.mean():.3f} kl {kl.item():.4f}")
