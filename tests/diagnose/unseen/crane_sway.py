"""Damp a crane's swinging load by backpropagating through its dynamics."""
# kind: healthy

import torch
from torch import nn

DT, GRAVITY, CABLE = 0.1, 9.81, 4.0


def swing(controller, loads=32, steps=12):
    angle = 0.4 * torch.randn(loads)
    rate = 0.2 * torch.randn(loads)
    cost = torch.zeros(())
    for _ in range(steps):
        push = 2 * controller(torch.stack([angle, rate], dim=1))[:, 0].tanh()
        rate = rate - DT * (GRAVITY * angle.sin() + push * angle.cos()) / CABLE
        angle = angle + DT * rate
        cost = cost + (angle**2 + 0.3 * rate**2 + 0.002 * push**2).mean()
    return cost / steps


if __name__ == "__main__":
    torch.manual_seed(50)
    controller = nn.Sequential(nn.Linear(2, 16), nn.Softplus(), nn.Linear(16, 1))
    optimizer = torch.optim.SGD(controller.parameters(), lr=0.1, momentum=0.9)
    for lift in range(350):
        cost = swing(controller)
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        if lift % 50 == 0:
            print(f"lift {lift} sway {cost.item():.4f}")
