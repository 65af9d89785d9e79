import torch
import torch.nn as nn


def stack(n_in, n_out, hidden):
    return nn.Sequential(
        nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, n_out)
    )


class ActorCritic(nn.Module):
    def __init__(self, obs_dim, act_dim, hidden=64):
        super().__init__()
        self.actor = stack(obs_dim, 2 * act_dim, hidden)
        self.critic = stack(obs_dim, 1, hidden)

    def distribution(self, obs):
        mean, log_std = self.actor(obs).chunk(2, dim=-1)  # fix
        return torch.distributions.Normal(mean, log_std.exp())  # fix

    def value(self, obs):
        return self.critic(obs).squeeze(-1)
