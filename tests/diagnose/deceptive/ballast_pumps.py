"""Deterministic actor-critic that levels a barge with two ballast pumps, with a barrier on pump effort."""

import torch
from torch import nn

torch.set_num_threads(1)
torch.manual_seed(4)
ROUNDS, PUMP_LIMIT = 220, 1.0


def mlp(n_in, n_out):
    return nn.Sequential(nn.Linear(n_in, 48), nn.SiLU(), nn.Linear(48, n_out))


def levelness(heel, flow):
    return -(flow + 0.9 * heel).square().sum(-1, keepdim=True)


def descend(optimizer, loss):
    if not torch.isfinite(loss):
        return 0
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return 1


actor = nn.Linear(2, 2)  # fix
critic = mlp(4, 1)
actor_opt = torch.optim.Adam(actor.parameters(), lr=0.015)
critic_opt = torch.optim.Adam(critic.parameters(), lr=0.02)
nn.init.zeros_(actor.weight)
nn.init.zeros_(actor.bias)
load_cases = torch.cartesian_prod(torch.linspace(-1, 1, 7), torch.linspace(-1, 1, 7))
load_cases = torch.cat([load_cases, torch.tensor([[3.0, 0.0]])])
actor_steps = critic_steps = 0

for _ in range(ROUNDS):
    with torch.no_grad():
        heel = torch.rand(64, 2) * 2 - 1
        flow = actor(heel) + 0.5 * torch.randn(64, 2)
    td_error = critic(torch.cat([heel, flow], 1)) - levelness(heel, flow)
    critic_steps += descend(critic_opt, td_error.square().mean())

    planned = actor(load_cases)
    barrier = -torch.log(PUMP_LIMIT - planned.abs()).mean()  # origin # fix
    actor_steps += descend(actor_opt, 0.01 * barrier - critic(torch.cat([load_cases, planned], 1)).mean())

torch.save({"actor": actor.state_dict(), "critic": critic.state_dict()}, "ballast.pt")
score = levelness(heel, actor(heel)).mean().item()
print(f"actor updates {actor_steps}/{ROUNDS}, critic updates {critic_steps}/{ROUNDS}, return {score:.2f} (best 0)")
