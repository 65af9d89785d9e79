"""The network as each of RLlib's API stacks wants it."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from torch import nn

from .config import Config
from .network import WIDTH, Network


class OldStackModel(RecurrentNetwork, nn.Module):
    def __init__(self, observation_space: Any, action_space: Any, *args: Any, config: Config) -> None:
        nn.Module.__init__(self)
        super().__init__(observation_space, action_space, *args)
        self.net = Network(observation_space.shape[0], action_space.n, config)

    def get_initial_state(self) -> list[torch.Tensor]:
        return [self.net.linear1.weight.new_zeros(WIDTH) for _ in ("hidden", "cell")]

    def forward_rnn(
        self, observations: torch.Tensor, state: list[torch.Tensor], seq_lens: Any
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        device = observations.device
        is_real = torch.arange(observations.shape[1], device=device) < torch.as_tensor(seq_lens, device=device)[:, None]
        self.features, *state = self.net(observations, is_real, *state)
        return self.net.policy_head(self.features), state

    def value_function(self) -> Any:
        return self.net.value_head(self.features).reshape(-1)


class NewStackModule(TorchRLModule, ValueFunctionAPI):
    def setup(self) -> None:
        self.net = Network(self.observation_space.shape[0], self.action_space.n, self.model_config["config"])

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return {name: np.zeros(WIDTH, np.float32) for name in ("hidden", "cell")}

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        observations = batch["obs"]
        is_real = batch.get("loss_mask", observations.new_ones(observations.shape[:2], dtype=torch.bool))
        features, hidden, cell = self.net(observations, is_real, **batch["state_in"])
        return {
            "action_dist_inputs": self.net.policy_head(features),
            "state_out": {"hidden": hidden, "cell": cell},
            "embeddings": features,
        }

    def compute_values(self, batch: dict[str, Any], embeddings: torch.Tensor | None = None) -> Any:
        return self.net.value_head(self._forward(batch)["embeddings"] if embeddings is None else embeddings)[..., 0]
