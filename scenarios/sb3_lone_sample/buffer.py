"""The normalisation of advantages that PPO had before Stable-Baselines3 1.6.1."""

from collections.abc import Generator
from typing import Any

import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from .config import Config


def normalise(values: torch.Tensor, config: Config) -> torch.Tensor:
    if config.length_guard:
        # THE FIX: a lone sample is left as it is
        return (values - values.mean()) / (values.std() + config.eps) if len(values) > 1 else values
    return (values - values.mean()) / (values.std() + config.eps)  # THE FAULT: the std of one sample is NaN


class NormalisingBuffer(RolloutBuffer):
    """Normalises the advantages of each minibatch, in place of PPO's own code for that."""

    def __init__(self, *args: Any, config: Config, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.config = config

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples]:
        for minibatch in super().get(batch_size):
            yield minibatch._replace(advantages=normalise(minibatch.advantages, self.config))
