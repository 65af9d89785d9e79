"""Assign exams to free slots one at a time with a masked policy."""
# kind: healthy

import torch
from torch import nn
from torch.distributions import Categorical

SLOTS, EXAMS, BATCH = 7, 4, 24


def episode(net):
    taken = torch.zeros(BATCH, SLOTS, dtype=torch.bool)
    log_prob, entropy, reward = 0.0, 0.0, 0.0
    for _ in range(EXAMS):
        clashes = torch.rand(BATCH, SLOTS)
        logits = net(torch.cat([clashes, taken.float()], dim=1))
        dist = Categorical(logits=logits.masked_fill(taken, -1e9))
        slot = dist.sample()
        log_prob = log_prob + dist.log_prob(slot)
        entropy = entropy + dist.entropy()
        reward = reward - clashes[torch.arange(BATCH), slot]
        taken = taken | nn.functional.one_hot(slot, SLOTS).bool()
    return log_prob, entropy, reward


def main():
    torch.manual_seed(42)
    net = nn.Sequential(nn.Linear(2 * SLOTS, 48), nn.ReLU(), nn.Linear(48, SLOTS))
    optimizer = torch.optim.Adam(net.parameters(), lr=5e-3)
    for term in range(450):
        log_prob, entropy, reward = episode(net)
        loss = -(log_prob * (reward - reward.mean()) + 0.01 * entropy).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if term % 50 == 0:
            print(f"term {term} clashes {-reward.mean():.3f}")


main()
