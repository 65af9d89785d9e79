"""A striker and a goalkeeper learn mixed strategies by self-play."""
# kind: healthy

import torch
from torch.distributions import Categorical

GOAL_CHANCE = torch.tensor([[0.5, 0.9, 0.95], [0.85, 0.2, 0.85], [0.95, 0.9, 0.55]])


class Player:
    def __init__(self):
        self.logits = torch.randn(3, requires_grad=True)
        self.optimizer = torch.optim.SGD([self.logits], lr=0.3)
        self.baseline = 0.0

    def choose(self, n):
        return Categorical(logits=self.logits).sample((n,))

    def learn(self, choices, payoff):
        dist = Categorical(logits=self.logits)
        gain = (dist.log_prob(choices) * (payoff - self.baseline)).mean()
        self.optimizer.zero_grad()
        (-gain - 0.05 * dist.entropy()).backward()
        self.optimizer.step()
        self.baseline += 0.05 * (payoff.mean().item() - self.baseline)


torch.manual_seed(53)
striker, keeper = Player(), Player()
for match in range(800):
    shots, dives = striker.choose(64), keeper.choose(64)
    goals = torch.bernoulli(GOAL_CHANCE[shots, dives])
    striker.learn(shots, goals)
    keeper.learn(dives, -goals)
    if match % 100 == 0:
        print(f"match {match}: {goals.mean():.0%} scored")
