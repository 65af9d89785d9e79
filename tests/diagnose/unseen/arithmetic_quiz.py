"""Group-relative policy optimisation on single-digit modular sums."""
# kind: local

import torch
from torch import nn

BASE, GROUP, PROMPTS = 3, 24, 4


class Solver(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(BASE, 12)
        self.out = nn.Sequential(nn.Linear(24, 48), nn.GELU(), nn.Linear(48, BASE))

    def forward(self, digits):
        return self.out(self.embed(digits).flatten(1)).log_softmax(-1)


def group_advantages(scores):
    centred = scores - scores.mean(dim=1, keepdim=True)
    return centred / scores.std(dim=1, keepdim=True)  # fix


torch.manual_seed(27)
solver = Solver()
optimizer = torch.optim.AdamW(solver.parameters(), lr=5e-4)
for step in range(400):
    digits = torch.randint(BASE, (PROMPTS, 2))
    log_probs = solver(digits)
    answers = torch.multinomial(log_probs.detach().exp(), GROUP, replacement=True)
    scores = (answers == digits.sum(1, keepdim=True) % BASE).float()
    loss = -(log_probs.gather(1, answers) * group_advantages(scores)).mean()
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(solver.parameters(), 1.0)
    optimizer.step()
    if step % 25 == 0:
        print(f"step {step} accuracy {scores.mean():.2f}")
