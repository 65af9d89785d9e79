"""Imitate a parcel sorter's chute choices with DAgger-style relabelling."""
# kind: healthy

import torch
import torch.nn.functional as F
from torch import nn

CHUTES = 6


class Sorter(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(10, 64)
        self.chute = nn.Linear(64, CHUTES)

    def forward(self, label):
        return self.chute(F.relu(self.hidden(label)))


torch.manual_seed(44)
postcodes = 2 * torch.randn(CHUTES, 10)
sorter = Sorter()
opt = torch.optim.Adam(sorter.parameters(), lr=0.02)
labels, answers = torch.empty(0, 10), torch.empty(0, dtype=torch.long)

for belt in range(20):
    expert = torch.randint(CHUTES, (200,))
    scanned = postcodes[expert] + 0.8 * torch.randn(200, 10)
    with torch.no_grad():
        wrong = sorter(scanned).argmax(1) != expert
    keep = wrong | (torch.rand(200) < 0.3)
    labels = torch.cat([labels, scanned[keep]])
    answers = torch.cat([answers, expert[keep]])
    for _ in range(60):
        rows = torch.randint(len(labels), (64,))
        loss = F.cross_entropy(sorter(labels[rows]), answers[rows])
        opt.zero_grad()
        loss.backward()
        opt.step()
    print(f"belt {belt}: {int(wrong.sum())} misrouted, loss {loss.item():.2e}")
