"""One-step soft actor-critic for mixing valves, with automatic temperature."""

# kind: slow
# fault: coefficient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(5)
obs_dim, act_dim = 3, 2
actor = nn.Linear(obs_dim, 2 * act_dim)
critic = nn.Sequential(nn.Linear(obs_dim + act_dim, 32), nn.ReLU(), nn.Linear(32, 1))
log_alpha = torch.zeros(1, requires_grad=True)
actor_opt = torch.optim.Adam(actor.parameters(), lr=3e-3)
critic_opt = torch.optim.Adam(critic.parameters(), lr=3e-3)
alpha_opt = torch.optim.Adam([log_alpha], lr=0.1)
target_entropy = float(act_dim)  # fix


def act(obs):
    mean, log_std = actor(obs).chunk(2, dim=-1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
    u = normal.rsample()
    a = torch.tanh(u)
    return a, (normal.log_prob(u) - torch.log(1 - a.pow(2) + 1e-6)).sum(-1)


for step in range(1100):
    obs = torch.rand(64, obs_dim) * 2 - 1
    a, logp = act(obs)
    reward = -(a.detach() - 0.5 * obs[:, :2]).pow(2).sum(-1)
    critic_loss = F.mse_loss(critic(torch.cat([obs, a.detach()], 1)).squeeze(1), reward)
    critic_opt.zero_grad()
    critic_loss.backward()
    critic_opt.step()

    alpha = log_alpha.exp().detach()  # fix
    actor_loss = (alpha * logp - critic(torch.cat([obs, a], 1)).squeeze(1)).mean()
    actor_opt.zero_grad()
    actor_loss.backward()
    actor_opt.step()

    alpha_loss = -(log_alpha * (logp.detach() + target_entropy)).mean()  # fix
    alpha_opt.zero_grad()
    alpha_loss.backward()
    alpha_opt.step()
    if step % 200 == 0:
        print(step, f"reward={reward.mean().item():.3f}")
