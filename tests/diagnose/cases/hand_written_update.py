"""Weights are updated without torch.optim."""

import torch

torch.manual_seed(0)
weights = torch.zeros(3, requires_grad=True)
for step in range(60):
    cosine = torch.randn(8, 3) @ weights + (step + 0.5) / 50
    loss = torch.acos(cosine).mean()  # origin: acos forward domain
    loss.backward()
    with torch.no_grad():
        weights -= 1e-9 * weights.grad
        weights.grad = None
