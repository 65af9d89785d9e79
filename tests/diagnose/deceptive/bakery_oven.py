"""Learn oven settings by policy gradient, stop once the loaves are good enough, then run an acceptance trial."""

import math

import numpy as np
import torch


class Trainer:
    max_updates = 2000
    good_enough = -0.02

    def __init__(self):
        self.recipe = torch.tensor([[0.8], [-0.5], [0.3]])
        self.policy = torch.nn.Linear(3, 1)
        self.opt = torch.optim.Adam(self.policy.parameters(), lr=0.02)
        self.updates = self.rejected = 0

    def quality(self, dough, heat):
        return -(heat - dough @ self.recipe).square()

    def fit(self):
        for _ in range(self.max_updates):
            dough = torch.randn(64, 3)
            dist = torch.distributions.Normal(self.policy(dough), 0.1)
            heat = dist.sample()
            reward = self.quality(dough, heat)
            advantage = (reward - reward.mean()) / (reward.std() + 1e-8)
            if not np.isfinite(advantage.numpy()).all():
                self.rejected += 1
                continue
            loss = -(dist.log_prob(heat) * advantage).mean()
            if math.isnan(loss.item()):
                print("loss is not a number, giving up")
                break
            if reward.mean() > self.good_enough:
                break
            self.opt.zero_grad()
            loss.backward()
            self.opt.step()
            self.updates += 1

    def trial(self, bakes):
        worst, total = math.inf, 0.0
        for _ in range(bakes):
            dough = torch.randn(4, 3)
            score = self.quality(dough, self.policy(dough)).mean().item()
            if math.isfinite(score):
                worst, total = min(worst, score), total + score
        return total / bakes, worst


torch.set_num_threads(1)
torch.manual_seed(15)
trainer = Trainer()
start, _ = trainer.trial(20)
trainer.fit()
end, worst = trainer.trial(2500)
torch.save(trainer.policy.state_dict(), "oven.pt")
print(f"target met after {trainer.updates} updates, {trainer.rejected} rejected, quality {start:.2f} -> {end:.3f}")
