"""A Gaussian whose std comes from the network, as rsl_rl's did before it had a floor."""

import torch
from rsl_rl.modules import HeteroscedasticGaussianDistribution
from torch.distributions import Normal

from .config import Config


class Gaussian(HeteroscedasticGaussianDistribution):
    def __init__(self, output_dim: int, config: Config) -> None:
        super().__init__(output_dim, std_type="log" if config.log_std else "scalar")
        self.config = config

    def update(self, mlp_output: torch.Tensor) -> None:
        mean = mlp_output[..., 0, :]
        if self.config.log_std:
            std = mlp_output[..., 1, :].exp()  # THE FIX: an exponential is always positive
        else:
            std = mlp_output[..., 1, :]  # THE FAULT: nothing keeps a linear layer's output above 0
        if self.config.floor is not None:
            std = std.clamp(min=self.config.floor)
        self._distribution = Normal(mean, std)
