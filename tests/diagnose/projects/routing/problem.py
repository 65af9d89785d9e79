from pathlib import Path

import torch

CAPACITY = 30.0


def generate(batch, customers):
    coords = torch.rand(batch, customers + 1, 2)
    demand = torch.randint(1, 10, (batch, customers + 1)).float() / CAPACITY
    demand[:, 0] = 0
    return coords, demand


def read_instance(path):
    with Path(path).open() as f:
        rows = torch.tensor([[float(x) for x in line.split()] for line in f if not line.startswith("#")])
    coords = rows[:, :2] / rows[:, :2].max()
    demand = rows[:, 2]  # fix
    return coords[None], demand[None]  # fix


class RouteState:
    def __init__(self, coords, demand):
        self.coords, self.demand = coords, demand
        self.rows = torch.arange(len(coords))
        self.node = torch.zeros(len(coords), dtype=torch.long)
        self.load = torch.zeros(len(coords))
        self.visited = torch.zeros_like(demand, dtype=torch.bool)
        self.length = torch.zeros(len(coords))

    def finished(self):
        return self.visited[:, 1:].all(1) & (self.node == 0)

    def blocked(self):
        mask = self.visited | (self.load[:, None] + self.demand > 1.0 + 1e-6)
        mask[:, 0] = (self.node == 0) & ~self.visited[:, 1:].all(1)
        return mask

    def move(self, node):
        self.length = self.length + (self.coords[self.rows, node] - self.coords[self.rows, self.node]).norm(dim=-1)
        self.load = (self.load + self.demand[self.rows, node]) * (node != 0)
        self.visited = self.visited.scatter(1, node[:, None], True)
        self.node = node
