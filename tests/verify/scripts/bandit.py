"""A bandit whose policy gets so sure that a probability rounds to 0."""

import argparse
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=7)
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--steps", type=int, default=200)
arguments = parser.parse_args()

torch.manual_seed(arguments.seed)
policy = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
optimizer = torch.optim.Adam(policy.parameters(), lr=arguments.lr)
for step in range(arguments.steps):
    logits = policy(3 * torch.randn(32, 8))
    log_probs = logits.softmax(-1).log()
    arms = torch.multinomial(log_probs.exp(), 1)
    rewards = arms.float()
    loss = -(log_probs.gather(1, arms) * (rewards - rewards.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}, reward {rewards.mean():.3f}, loss {loss:.3f}")
    if step % 5 == 0:
        torch.save(policy.state_dict(), Path("checkpoints", "latest.pt"))
