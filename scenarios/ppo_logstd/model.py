"""RLlib's stock networks, with a choice of what follows the policy's last layer."""

from typing import Any

import torch
from ray.rllib.algorithms.ppo.ppo_torch_policy import PPOTorchPolicy
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork

from .config import Config


def policy_head(outputs: torch.Tensor, config: Config) -> torch.Tensor:
    """From the last linear layer's outputs to [mean, log_std]."""
    if config.head == "tanh":
        return outputs.tanh()  # THE FIX: log_std stays in [-1, 1]
    if config.head == "clamp":
        mean, log_std = outputs.chunk(2, dim=-1)
        return torch.cat([mean, log_std.clamp(*config.log_std_range)], dim=-1)
    return outputs  # THE FAULT: nothing bounds log_std, and RLlib computes exp(log_std) ** 2


class OldStackModel(FullyConnectedNetwork):
    def __init__(self, *args: Any, config: Config) -> None:
        super().__init__(*args)
        self.config = config

    def forward(self, *args: Any) -> tuple[torch.Tensor, Any]:
        outputs, state = super().forward(*args)
        return policy_head(outputs, self.config), state


class NewStackModule(DefaultPPOTorchRLModule):
    def setup(self) -> None:
        super().setup()
        config = self.model_config["config"]
        self.pi.register_forward_hook(lambda _module, _inputs, outputs: policy_head(outputs, config))


class PolicyWithoutSurrogate(PPOTorchPolicy):
    def loss(self, model: Any, *args: Any) -> Any:
        super().loss(model, *args)
        terms = model.tower_stats
        return self.config["vf_loss_coeff"] * terms["mean_vf_loss"] - self.entropy_coeff * terms["mean_entropy"]
