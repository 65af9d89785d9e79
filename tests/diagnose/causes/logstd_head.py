"""PPO with an unbounded log_std head and an entropy bonus. The environment clips actions, so spread is free."""

# kind: slow
# fault: exponential
import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
        self.mean, self.log_std = nn.Linear(32, 2), nn.Linear(32, 2)

    def forward(self, obs):
        hidden = self.body(obs)
        log_std = self.log_std(hidden)  # fix
        return Normal(self.mean(hidden), log_std.exp())


policy = Policy()
opt = torch.optim.Adam(policy.parameters(), lr=3e-4)
for _iteration in range(200):
    obs = torch.rand(128, 4) * 2 - 1
    with torch.no_grad():
        behaviour = policy(obs)
        actions = behaviour.sample()
        old_logp = behaviour.log_prob(actions).sum(-1)
        reward = 0.05 * (actions.clamp(-1, 1) * obs[:, :2]).sum(-1)
    for idx in torch.randperm(128).split(32):
        dist = policy(obs[idx])
        ratio = (dist.log_prob(actions[idx]).sum(-1) - old_logp[idx]).exp()
        advantage = reward[idx] - reward.mean()
        loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean() - 0.05 * dist.entropy().mean()
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
        opt.step()
