"""REINFORCE builds its graph over a whole episode, and standardises the returns of one that lasted a single step."""

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)
policy = nn.Linear(2, 2)
opt = torch.optim.Adam(policy.parameters(), lr=1e-2)
log_probs, rewards = [], []


def finish_episode():
    returns = torch.tensor(rewards).flip(0).cumsum(0).flip(0)
    spread = returns.std()  # origin: std forward variance
    loss = -(torch.stack(log_probs) * (returns - returns.mean()) / (spread + 1e-8)).sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
    log_probs.clear()
    rewards.clear()


for episode in range(60):
    for _ in range(1 if episode == 41 else 6):
        distribution = Categorical(logits=policy(torch.randn(2)))
        action = distribution.sample()
        log_probs.append(distribution.log_prob(action))
        rewards.append(1.0 + action.item())
    finish_episode()
