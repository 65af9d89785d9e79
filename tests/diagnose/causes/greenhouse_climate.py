"""Choose greenhouse vent settings from normalised sensor readings."""

# kind: slow
# fault: feedback
import torch
from torch import nn


class RunningNorm(nn.Module):
    def __init__(self, size, momentum=0.5):
        super().__init__()
        self.momentum = momentum
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("var", torch.ones(size))

    def forward(self, x):
        self.mean.lerp_(x.mean(0), self.momentum)
        self.var = (1 - self.momentum) * self.var + self.momentum * x.var(0)  # fix
        return (x - self.mean) * torch.rsqrt(self.var)  # fix


def read_sensors(n):
    temperature = 22 + 4 * torch.randn(n)
    humidity = 0.6 + 0.1 * torch.randn(n)
    rain = torch.zeros(n)  # fix
    return torch.stack([temperature, humidity, rain], dim=1)  # fix


torch.manual_seed(11)
model = nn.Sequential(RunningNorm(3), nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
for epoch in range(1000):
    sensors = read_sensors(64)
    dist = torch.distributions.Categorical(logits=model(sensors))
    vent = dist.sample()
    comfort = -(sensors[:, 0] - 3 * vent - 19).abs()
    loss = -(dist.log_prob(vent) * (comfort - comfort.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if epoch % 100 == 0:
        print(f"epoch {epoch} comfort {comfort.mean():.2f}")
