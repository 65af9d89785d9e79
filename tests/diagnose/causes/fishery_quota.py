"""Set fishing effort while a depleted stock recovers to its carrying capacity."""

# kind: healthy
import numpy as np
import torch


class Fishery:
    capacity = 5e9

    def __init__(self, n, seed):
        self.rng = np.random.default_rng(seed)
        self.biomass = np.full(n, 50.0)

    def step(self, effort):
        catch = 0.005 * effort * self.biomass
        rate = 0.05 + 0.005 * self.rng.normal(size=len(effort))
        self.biomass += rate * self.biomass * (1 - self.biomass / self.capacity) - catch
        return catch


torch.manual_seed(37)
sea = Fishery(24, seed=37)
net = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
opt = torch.optim.Adam(net.parameters(), lr=2e-3)
for season in range(1000):
    biomass = torch.tensor(sea.biomass, dtype=torch.float32)
    dist = torch.distributions.Categorical(logits=net(biomass.log10()[:, None] / 10))
    effort = dist.sample()
    catch = torch.tensor(sea.step(effort.numpy()), dtype=torch.float32)
    adv = (catch - catch.mean()) / (catch.std() + 1e-6)
    loss = -(dist.log_prob(effort) * adv).mean() - 0.05 * dist.entropy().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if season % 125 == 0:
        print(f"season {season} biomass {biomass.mean():.3g}")
