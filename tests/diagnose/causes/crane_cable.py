"""Damp the sway of a crane load with a learned trolley force."""

# kind: slow
# fault: simulator
import numpy as np
import torch

np.random.seed(10)
torch.manual_seed(10)


class Crane:
    stiffness = 90.0  # fix
    damping = 0.5  # fix
    dt = 0.05  # fix

    def __init__(self, n):
        self.x = 0.1 * np.random.randn(n)
        self.v = np.zeros(n)

    def state(self):
        return torch.tensor(np.stack([self.x, self.v], 1), dtype=torch.float32)

    def step(self, force):
        acc = -self.stiffness * self.x - self.damping * self.v + np.clip(force, -1, 1)
        self.x, self.v = self.x + self.dt * self.v, self.v + self.dt * acc  # fix
        return -(np.abs(self.x) + 0.1 * np.abs(self.v))


actor = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
critic = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
opt = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=1e-3)
sim = Crane(32)
for t in range(1200):
    s = sim.state()
    pi = torch.distributions.Normal(actor(s)[:, 0], 0.3)
    u = pi.sample()
    r = torch.from_numpy(sim.step(u.numpy())).float()
    delta = r + 0.9 * critic(sim.state())[:, 0].detach() - critic(s)[:, 0]
    loss = delta.pow(2).mean() - (pi.log_prob(u) * delta.detach()).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if t % 200 == 0:
        print("t", t, "reward", r.mean().item())
