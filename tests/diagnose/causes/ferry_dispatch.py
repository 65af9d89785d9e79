"""Discrete soft actor-critic that sends ferries between ports."""

# kind: slow
# fault: coefficient
import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)
PORTS, BOATS, BATCH, GAMMA = 6, 5, 64, 0.9
actor = nn.Sequential(nn.Linear(PORTS, 32), nn.Tanh(), nn.Linear(32, BOATS))
critic = nn.Sequential(nn.Linear(PORTS, 32), nn.Tanh(), nn.Linear(32, BOATS))
log_alpha = torch.zeros((), requires_grad=True)
actor_opt = torch.optim.Adam(actor.parameters(), lr=3e-3)
critic_opt = torch.optim.Adam(critic.parameters(), lr=3e-3)
alpha_opt = torch.optim.Adam([log_alpha], lr=0.1)
target_entropy = 0.98 * math.log(BOATS)  # fix
fares = torch.randn(PORTS, BOATS)


def policy(queues):
    in_dock = torch.zeros(len(queues), BOATS, dtype=torch.bool).scatter(1, queues[:, :BOATS].topk(2).indices, True)
    logp = F.log_softmax(actor(queues).masked_fill(in_dock, -1e4), -1)
    return logp.exp(), logp


queues = torch.rand(BATCH, PORTS)
for step in range(700):
    alpha = log_alpha.exp().detach()  # fix
    with torch.no_grad():
        boat = torch.multinomial(policy(queues)[0], 1)
        reward = (queues @ fares).gather(1, boat).squeeze(1)
        following = 0.5 * queues + 0.5 * torch.rand(BATCH, PORTS)
        p, logp = policy(following)
        target = reward + GAMMA * (p * (critic(following) - alpha * logp)).sum(-1)
    critic_loss = F.mse_loss(critic(queues).gather(1, boat).squeeze(1), target)
    critic_opt.zero_grad()
    critic_loss.backward()
    critic_opt.step()
    p, logp = policy(queues)
    actor_loss = (p * (alpha * logp - critic(queues).detach())).sum(-1).mean()
    actor_opt.zero_grad()
    actor_loss.backward()
    actor_opt.step()
    entropy = -(p * logp).sum(-1).mean().detach()
    alpha_loss = log_alpha * (entropy - target_entropy)  # fix
    alpha_opt.zero_grad()
    alpha_loss.backward()
    alpha_opt.step()
    queues = following
    if step % 100 == 0:
        print(f"step {step} reward {reward.mean():.3f} entropy {entropy:.3f}")
