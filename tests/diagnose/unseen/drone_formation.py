"""Train drones to reach their slots by differentiating through the flight."""
# kind: local

import torch
from torch import nn

PACKET_LOSS = 0.0003


class Pilot(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))

    def forward(self, position, slot):
        return 0.4 * torch.tanh(self.net(torch.cat([position, slot], dim=-1)))


def crowding(position):
    first, second = torch.triu_indices(len(position), len(position), offset=1)
    gap = position[first] - position[second]
    distance = gap.norm(dim=-1)
    return torch.relu(0.3 - distance).mean()


def fly(pilot, drones=5, steps=6):
    position = torch.rand(drones, 2) * 2 - 1
    slot = torch.rand(drones, 2) * 3 - 1.5
    wind = 0.05 * torch.randn(2)
    cost = 0.0
    for _ in range(steps):
        received = torch.rand(drones, 1) > PACKET_LOSS
        thrust = pilot(position, slot) * received  # fix
        effort = torch.sqrt((thrust**2).sum(-1))  # fix
        position = position + thrust + wind
        cost = cost + 0.1 * effort.mean()
        cost = cost + (position - slot).square().mean() + crowding(position)
    return cost / steps


def main():
    torch.manual_seed(1)
    pilot = Pilot()
    opt = torch.optim.Adam(pilot.parameters(), lr=1e-3)
    for flight in range(400):
        cost = fly(pilot)
        opt.zero_grad()
        cost.backward()
        opt.step()
        if flight % 50 == 0:
            print("flight", flight, "cost", round(cost.item(), 4))


if __name__ == "__main__":
    main()
