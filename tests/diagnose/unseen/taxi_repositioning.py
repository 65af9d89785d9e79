"""PPO that sends idle taxis to the district with the best expected fares."""
# kind: local

import torch
from torch import nn
from torch.distributions import Categorical

DISTRICTS = 5
MINIBATCH = 32

torch.manual_seed(19)
actor = nn.Sequential(nn.Linear(DISTRICTS, 32), nn.Tanh(), nn.Linear(32, DISTRICTS))
optimizer = torch.optim.Adam(actor.parameters(), lr=2e-3)


def collect():
    idle = int(torch.randint(70, 140, ()))
    demand = torch.rand(idle, DISTRICTS)
    with torch.no_grad():
        dist = Categorical(logits=actor(demand))
        district = dist.sample()
    fares = torch.poisson(6 * demand[torch.arange(idle), district])
    return demand, district, dist.log_prob(district), fares


for shift in range(120):
    demand, district, old_log_prob, fares = collect()
    for _ in range(2):
        for mb in torch.randperm(len(fares)).split(MINIBATCH):  # fix
            adv = fares[mb]
            adv = (adv - adv.mean()) / (adv.std() + 1e-8)  # fix
            log_prob = Categorical(logits=actor(demand[mb])).log_prob(district[mb])
            ratio = (log_prob - old_log_prob[mb]).exp()
            loss = -torch.min(ratio * adv, ratio.clamp(0.8, 1.2) * adv).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    if shift % 10 == 0:
        print(f"shift {shift}: {fares.mean():.2f} fares per taxi")
