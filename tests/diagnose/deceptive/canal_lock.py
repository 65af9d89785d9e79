"""REINFORCE agent that picks a chamber setting for each convoy arriving at a canal lock."""

import math

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(0)
KINDS, SHIFTS = 8, 200


class LockKeeper:
    def __init__(self):
        self.policy = nn.Sequential(nn.Embedding(KINDS, 16), nn.Tanh(), nn.Linear(16, KINDS))
        self.opt = torch.optim.Adam(self.policy.parameters(), lr=4e-3)
        self.baseline = 0.0
        self.updates = 0

    def _usable(self, loss):
        value = loss.item()
        return not (math.isnan(value) or math.isinf(value))

    def learn(self, logp, passed, boats):
        share = passed.sum() / boats.sum()  # origin # fix
        self.baseline = 0.9 * self.baseline + 0.1 * share.item()
        loss = -(logp * (passed - self.baseline * boats)).mean()
        if not self._usable(loss):
            return
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
        self.updates += 1

    def work_shift(self, traffic):
        kind = torch.randint(KINDS, (32,))
        boats = torch.poisson(torch.full((32,), traffic))
        dist = torch.distributions.Categorical(logits=self.policy(kind))
        setting = dist.sample()
        self.learn(dist.log_prob(setting), boats * (setting == kind), boats)


keeper = LockKeeper()
for shift in range(SHIFTS):
    closed_for_dredging = shift % 30 == 29
    keeper.work_shift(0.0 if closed_for_dredging else 2.0)

torch.save(keeper.policy.state_dict(), "lock_policy.pt")
success = keeper.policy(torch.arange(KINDS)).softmax(-1).diag().mean().item()
print(f"updates {keeper.updates}/{SHIFTS}, success {success:.2f}")
