"""Contextual bandit for irrigation valves with running input statistics."""
# kind: slow

import numpy as np
import torch
from torch import nn


class RunningScaler:
    def __init__(self, size, momentum=0.9):
        self.momentum = momentum
        self.power = np.ones(size, dtype=np.float32)

    def __call__(self, x):
        m = self.momentum
        self.power = m * self.power + (1 - m) * np.mean(x**2, axis=0)  # fix
        return x * np.sqrt(1 / self.power)  # fix


def read_sensors(rng, day, plots=32):
    moisture = rng.uniform(0, 40, plots)
    temperature = rng.normal(24, 4, plots)
    wet_season = day < 60
    rain = rng.exponential(3, plots) * wet_season
    return np.stack([moisture, temperature, rain], axis=1).astype(np.float32)


def harvest(sensors, valve):
    water = sensors[:, 0] + sensors[:, 2] + 10 * valve
    return -np.abs(water - 1.4 * sensors[:, 1]) / 10


rng = np.random.default_rng(31)
torch.manual_seed(31)
scale = RunningScaler(3)
q = nn.Sequential(nn.Linear(3, 48), nn.ReLU(), nn.Linear(48, 4))
opt = torch.optim.Adam(q.parameters(), lr=3e-3)

for day in range(1300):
    sensors = read_sensors(rng, day)
    estimates = q(torch.from_numpy(scale(sensors)))
    valve = estimates.argmax(1).numpy()
    explore = rng.random(len(valve)) < 0.15
    valve = np.where(explore, rng.integers(4, size=len(valve)), valve)
    reward = torch.tensor(harvest(sensors, valve), dtype=torch.float32)
    picked = estimates[torch.arange(len(valve)), torch.from_numpy(valve)]
    loss = nn.functional.smooth_l1_loss(picked, reward)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if day % 100 == 0:
        print(f"day {day}: reward {reward.mean():.2f} loss {loss.item():.3f}")
