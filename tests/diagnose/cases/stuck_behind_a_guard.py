"""A running baseline takes the mean of no episodes. The critic's guard skips it for good, while the actor steps on."""

import torch
from torch import nn


def descend(loss, net, opt):
    opt.zero_grad()
    loss.backward()
    if nn.utils.clip_grad_norm_(net.parameters(), 1.0).isfinite():
        opt.step()


def main():
    torch.manual_seed(0)
    actor, critic, baseline = nn.Linear(4, 1), nn.Linear(4, 1), torch.zeros(())
    actor_opt, critic_opt = (torch.optim.Adam(net.parameters(), lr=1e-2) for net in (actor, critic))
    for step in range(100):
        observations, returns = torch.randn(16, 4), torch.randn(16)
        finished = torch.arange(16) < (0 if step == 40 else 3)
        baseline = 0.9 * baseline + 0.1 * returns[finished].mean()  # origin: mean forward variance
        descend((critic(observations)[:, 0] - returns + baseline).square().mean(), critic, critic_opt)
        descend((actor(observations)[:, 0] * returns).mean(), actor, actor_opt)


main()
