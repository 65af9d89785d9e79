"""Boltzmann exploration over radio channels with a cooling temperature."""
# kind: healthy

import numpy as np
import torch
from torch import nn


class Spectrum:
    def __init__(self, channels, seed):
        self.rng = np.random.default_rng(seed)
        self.noise = self.rng.random((32, channels))

    def sense(self):
        self.noise = 0.8 * self.noise + 0.2 * self.rng.random(self.noise.shape)
        return torch.tensor(self.noise, dtype=torch.float32)

    def transmit(self, channel):
        noise = self.noise[np.arange(len(channel)), channel]
        return torch.tensor(np.log2(1 + 1 / (0.05 + noise)), dtype=torch.float32)


def train(frames=1200, channels=5):
    torch.manual_seed(45)
    spectrum = Spectrum(channels, 45)
    q = nn.Sequential(nn.Linear(channels, 32), nn.ReLU(), nn.Linear(32, channels))
    optimizer = torch.optim.RMSprop(q.parameters(), lr=2e-3)
    for frame, temperature in enumerate(np.geomspace(5.0, 0.005, frames)):
        values = q(spectrum.sense())
        probs = torch.softmax(values.detach() / temperature, dim=1)
        channel = torch.multinomial(probs, 1)
        rate = spectrum.transmit(channel[:, 0].numpy())
        loss = nn.functional.huber_loss(values.gather(1, channel)[:, 0], rate)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if frame % 150 == 0:
            print(f"frame {frame} rate {rate.mean():.3f} T {temperature:.3f}")


if __name__ == "__main__":
    train()
