"""The two policies' networks."""

from typing import Any

import torch
from ray.rllib.models.torch.torch_action_dist import TorchCategorical
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GCNConv

from .config import Config
from .env import EXTRA_COLUMNS, HEAVIEST

HIDDEN = 32
ILLEGAL = -1e38


class _Model(TorchModelV2, nn.Module):
    def __init__(self, *args: Any, config: Config) -> None:
        TorchModelV2.__init__(self, *args)
        nn.Module.__init__(self)
        self.config = config
        self.summary: torch.Tensor
        self.value_head = nn.Linear(HIDDEN, 1)

    def value_function(self) -> Any:
        return self.value_head(self.summary.detach())[:, 0]


class Picker(_Model):
    """Outputs a logit for each node, followed by every node's embedding."""

    def __init__(self, *args: Any, config: Config) -> None:
        super().__init__(*args, config=config)
        self.gcn = GCNConv(config.embedding + 2, config.embedding)
        self.hidden, self.policy_head = nn.Linear(config.embedding + 1, HIDDEN), nn.Linear(HIDDEN, 1)

    def embed(self, features: torch.Tensor, facts: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        if self.config.bound == "layer_norm":
            features = functional.layer_norm(features, features.shape[-1:])
        inputs = torch.cat([features, facts], dim=-1).flatten(0, 1)
        embeddings: torch.Tensor = self.gcn(inputs, edges).view_as(features)
        if self.config.bound == "tanh":
            return embeddings.tanh()  # THE FIX
        return embeddings  # THE FAULT: fed back unbounded, they grow by the weight's spectral radius at every step

    def forward(self, batch: Any, state: Any, seq_lens: Any) -> tuple[torch.Tensor, Any]:
        nodes, size = self.config.nodes, self.config.embedding
        rows = batch["obs_flat"].reshape(-1, nodes, size + EXTRA_COLUMNS)
        features, weight, is_open, start, end = rows.split([size, 1, 1, 1, 1], dim=-1)
        graph, first, second = ((start < end.mT) & (start.mT < end)).nonzero().T
        edges = torch.stack([graph * nodes + first, graph * nodes + second])
        scaled = weight / HEAVIEST
        facts = torch.cat([scaled if self.config.scale_spill_weight else weight, is_open], dim=-1)
        embeddings = self.embed(features, facts, edges)
        hidden = self.hidden(torch.cat([embeddings, scaled], dim=-1)).relu()
        self.summary = hidden.mean(dim=1)
        logits = self.policy_head(hidden).masked_fill(is_open == 0, ILLEGAL)[..., 0]
        return torch.cat([logits, embeddings.detach().flatten(1)], dim=1), state


class Painter(_Model):
    def __init__(self, observation_space: Any, *args: Any, config: Config) -> None:
        super().__init__(observation_space, *args, config=config)
        self.hidden = nn.Linear(observation_space.shape[0], HIDDEN)
        self.policy_head = nn.Linear(HIDDEN, config.colours + 1)

    def forward(self, batch: Any, state: Any, seq_lens: Any) -> tuple[torch.Tensor, Any]:
        observations = batch["obs_flat"]
        self.summary = self.hidden(observations).relu()
        is_legal = observations[:, -self.config.colours - 1 :]
        return self.policy_head(self.summary).masked_fill(is_legal == 0, ILLEGAL), state


class NodeWithEmbeddings(TorchCategorical):
    """A categorical choice of node. The embeddings ride along in the action, which is how they reach the env."""

    def __init__(self, inputs: torch.Tensor, model: Picker) -> None:
        nodes = model.config.nodes
        super().__init__(inputs[:, :nodes], model)
        self.embeddings = inputs[:, nodes:]

    def sample(self) -> torch.Tensor:
        return self._action(super().sample())

    def deterministic_sample(self) -> torch.Tensor:
        return self._action(super().deterministic_sample())

    def logp(self, actions: torch.Tensor) -> Any:
        return super().logp(actions[:, 0].long())

    def _action(self, node: torch.Tensor) -> torch.Tensor:
        self.last_sample = torch.cat([node[:, None], self.embeddings], dim=1)
        return self.last_sample

    @staticmethod
    def required_model_output_shape(action_space: Any, model_config: dict[str, Any]) -> int:
        config: Config = model_config["custom_model_config"]["config"]
        return config.nodes * (1 + config.embedding)
