"""Actor-critic for a walker whose environment is in another file."""

# kind: slow
# fault: feedback
import torch
import torch.nn as nn
from hexapod_gait_lib import Walker
from torch.distributions import Normal

torch.manual_seed(1)
STEPS = 8
env = Walker(32)
actor = nn.Sequential(nn.Linear(18, 48), nn.ELU(), nn.Linear(48, 6))  # fix
critic = nn.Sequential(nn.Linear(18, 48), nn.ELU(), nn.Linear(48, 1))
params = [*actor.parameters(), *critic.parameters()]
opt = torch.optim.Adam(params, lr=3e-3)
obs = env.observe()

for iteration in range(200):
    rollout = []
    with torch.no_grad():
        for _ in range(STEPS):
            action = Normal(actor(obs), 0.5).sample()  # fix
            following, reward = env.step(action)  # fix
            rollout.append((obs, action, reward))
            obs = following
        running, returns = critic(obs).squeeze(1), []
        for _, _, reward in reversed(rollout):
            running = reward + 0.9 * running
            returns.insert(0, running)
    states = torch.cat([r[0] for r in rollout])
    actions = torch.cat([r[1] for r in rollout])
    error = torch.cat(returns) - critic(states).squeeze(1)
    advantage = (error - error.mean()).detach() / (error.std().detach() + 1e-8)
    policy_loss = -(Normal(actor(states), 0.5).log_prob(actions).sum(1) * advantage).mean()
    value_loss = error.square().mean()
    opt.zero_grad()
    (policy_loss + value_loss).backward()
    nn.utils.clip_grad_norm_(params, 1.0)
    opt.step()
    if iteration % 20 == 0:
        print(f"iteration {iteration} reward {reward.mean():.3g} value loss {value_loss:.3g}")
