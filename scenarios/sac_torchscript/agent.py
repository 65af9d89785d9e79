"""Soft actor-critic, with its networks compiled by TorchScript."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from nanbench import drop_nonfinite_gradients

from .config import Config

OBSERVATION_SIZE, ACTION_SIZE = 3, 1


def log_jacobian(u: torch.Tensor, formula: str) -> torch.Tensor:
    """The log of tanh's derivative at u."""
    if formula == "softplus":
        return 2 * (math.log(2) - u - functional.softplus(-2 * u))  # THE FIX: equal, and finite for any u
    if formula == "epsilon":
        return torch.log(1 - u.tanh().square() + 1e-6)
    return torch.log(1 - u.tanh().square())  # THE FAULT: float32 tanh is exactly 1 from about |u| = 9


def hidden_layers(inputs: int, config: Config) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for size in (inputs, config.hidden):
        norm = [nn.LayerNorm(config.hidden)] if config.layer_norm else []
        layers += [nn.Linear(size, config.hidden), *norm, nn.ReLU()]
    return layers


class Actor(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.body = nn.Sequential(*hidden_layers(OBSERVATION_SIZE, config))
        self.mean = nn.Linear(config.hidden, ACTION_SIZE)
        self.log_std = nn.Linear(config.hidden, ACTION_SIZE)

    def forward(self, observation: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.body(observation)
        # THE SILENCE: once fused, these clamps turn NaN into a bound, so actions stay finite.
        return self.mean(features).clamp(-10.0, 10.0), self.log_std(features).clamp(-20.0, 2.0)


class TwinCritic(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        inputs = OBSERVATION_SIZE + ACTION_SIZE
        self.first = nn.Sequential(*hidden_layers(inputs, config), nn.Linear(config.hidden, 1))
        self.second = nn.Sequential(*hidden_layers(inputs, config), nn.Linear(config.hidden, 1))

    def forward(self, observation: torch.Tensor, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        both = torch.cat([observation, action], dim=1)
        return self.first(both), self.second(both)


class TargetCritic(TwinCritic):
    """Scripted modules of one class share compiled code, and oneDNN segfaults if the critic runs the target's."""


class Agent:
    def __init__(self, config: Config, device: torch.device) -> None:
        self.config, self.device = config, device
        if config.executor == "fused" and device.type == "cpu":
            torch.jit.enable_onednn_fusion(True)
        if config.executor == "unfused" and device.type == "cuda":
            torch._C._jit_set_texpr_fuser_enabled(False)  # there is no public switch
        self.actor, self.critic, self.target = map(
            self._compiled, (Actor(config), TwinCritic(config), TargetCritic(config))
        )
        self.target.load_state_dict(self.critic.state_dict())
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), lr=config.lr)
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), lr=config.lr)
        self.on_sample: Callable[[torch.Tensor, torch.Tensor], None] = lambda u, log_prob: None

    def _compiled(self, network: nn.Module) -> nn.Module:
        network = network.to(self.device)
        return network if self.config.executor == "eager" else cast(nn.Module, torch.jit.script(network))

    @property
    def parts(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        names = ("actor", "critic", "target", "actor_optimizer", "critic_optimizer")
        return {name: getattr(self, name) for name in names}

    @torch.no_grad()
    def act(self, observation: np.ndarray, greedy: bool = False) -> np.ndarray:
        mean, log_std = self.actor(torch.as_tensor(observation, device=self.device)[None])
        u = mean if greedy else torch.normal(mean, log_std.exp())  # THE CRASH, when log_std is NaN
        action: np.ndarray = u.tanh()[0].cpu().numpy()
        return action

    def sample(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_std = self.actor(observations)
        noise = torch.randn_like(mean)
        u = mean + log_std.exp() * noise
        gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
        log_prob = (gaussian - log_jacobian(u, self.config.jacobian)).sum(dim=1, keepdim=True)
        self.on_sample(u, log_prob)
        return u.tanh(), log_prob

    def update(self, transitions: torch.Tensor) -> None:
        config = self.config
        columns = transitions.split([OBSERVATION_SIZE, ACTION_SIZE, 1, OBSERVATION_SIZE], dim=1)
        observations, actions, rewards, next_observations = (column.contiguous() for column in columns)
        with torch.no_grad():
            next_actions, next_log_prob = self.sample(next_observations)
            next_value = torch.min(*self.target(next_observations, next_actions)) - config.alpha * next_log_prob
            wanted = config.reward_scale * rewards + config.gamma * next_value
        first, second = self.critic(observations, actions)
        critic_loss = functional.mse_loss(first, wanted) + functional.mse_loss(second, wanted)
        self._descend(critic_loss, self.critic, self.critic_optimizer)

        actions, log_prob = self.sample(observations)
        actor_loss = (config.alpha * log_prob - torch.min(*self.critic(observations, actions))).mean()
        self._descend(actor_loss, self.actor, self.actor_optimizer)

        with torch.no_grad():
            for target, source in zip(self.target.parameters(), self.critic.parameters(), strict=True):
                target.lerp_(source, config.tau)

    def _descend(self, loss: torch.Tensor, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        parameters = list(network.parameters())
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        if self.config.grad_clip is not None:
            nn.utils.clip_grad_norm_(parameters, self.config.grad_clip)
        if self.config.skip_bad_updates:
            drop_nonfinite_gradients(parameters)
        optimizer.step()
