"""Two linear layers, a normalisation and an LSTM. Both of RLlib's API stacks use this network."""

import torch
from torch import nn
from torch.nn import functional

from .config import Config, Norm

WIDTH = 32


def normalise(x: torch.Tensor, is_real: torch.Tensor, norm: Norm) -> torch.Tensor:
    """Zero the steps that only pad a sequence, then give each step zero mean and unit variance."""
    x = x * is_real
    if norm == "none":
        return x
    if norm == "layer_norm":
        return functional.layer_norm(x, (WIDTH,))
    centred, variance = x - x.mean(-1, keepdim=True), x.var(-1, keepdim=True)
    if norm == "eps_inside_sqrt":
        return centred / (variance + 1e-5).sqrt()  # THE FIX
    if norm == "real_rows_only":
        variance = torch.where(is_real, variance, 1.0)
    return centred / (variance.sqrt() + 1e-5)  # THE FAULT: a padded step has variance 0, where sqrt's slope is inf


class Network(nn.Module):
    def __init__(self, observation_size: int, actions: int, config: Config) -> None:
        super().__init__()
        self.config = config
        self.linear1, self.linear2 = nn.Linear(observation_size, 16), nn.Linear(16, WIDTH)
        self.dropout = nn.Dropout(config.dropout)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.value_head, self.policy_head = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, actions)

    def forward(
        self, observations: torch.Tensor, is_real: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """From [sequence, step, ...] inputs to the features that both heads read, and the LSTM's next state."""
        x = self.dropout(self.linear1(self.config.observation_scale * observations).relu())
        x = self.dropout(self.linear2(x).relu())
        x = normalise(x, is_real[..., None], self.config.norm)
        features, (hidden, cell) = self.lstm(x, (hidden[None], cell[None]))
        return features, hidden[0], cell[0]
