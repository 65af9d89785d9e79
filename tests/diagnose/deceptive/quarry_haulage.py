"""Constrained policy gradient for quarry trucks: haul the most rock while keeping brake wear within budget."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(9)
GRADES, GEARS, EPOCHS, BUDGET = 8, 6, 200, 0.3


def scrub(parameter):
    parameter.grad.nan_to_num_(nan=0.0, posinf=0.0, neginf=0.0).clamp_(-1, 1)


class Driver(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(GRADES, GEARS)
        nn.init.zeros_(self.table.weight)
        self.table.weight.register_post_accumulate_grad_hook(scrub)

    def forward(self, grade):
        return torch.distributions.Categorical(logits=self.table(grade))


driver = Driver()
sgd = torch.optim.SGD(driver.parameters(), lr=1.5)
best_gear = torch.randint(GEARS - 1, (GRADES,))
multiplier = torch.tensor(0.5)
moved = 0

for _ in range(EPOCHS):
    grade = torch.randint(GRADES, (40,))
    policy = driver(grade)
    gear = policy.sample()
    hauled = (gear == best_gear[grade]).float()
    overspeed = gear == GEARS - 1
    wear = overspeed * (0.2 + 0.4 * torch.rand(40))

    wear_per_event = wear[overspeed].mean()  # origin # fix
    multiplier = (multiplier + 0.05 * (wear_per_event - BUDGET)).clamp(0, 5)
    payoff = hauled - multiplier * wear
    before = driver.table.weight.detach().clone()
    sgd.zero_grad()
    (-(policy.log_prob(gear) * (payoff - payoff.mean())).mean()).backward()
    sgd.step()
    moved += not torch.equal(before, driver.table.weight)

torch.save(driver.state_dict(), "driver.pt")
haul = driver(torch.arange(GRADES)).log_prob(best_gear).exp().mean().item()
print(f"updates that moved the policy {moved}/{EPOCHS}, haul rate {haul:.2f}, multiplier {multiplier.item():.2f}")
