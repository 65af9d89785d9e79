"""The hazard. Measuring it does not affect training."""

import torch

from nanbench import Trial

from .distribution import Gaussian


def measured_gaussian(trial: Trial) -> type[Gaussian]:
    class Measured(Gaussian):
        def update(self, mlp_output: torch.Tensor) -> None:
            super().update(mlp_output)
            lowest = mlp_output.detach()[..., 1, :].min()
            trial.hazard(-lowest.exp() if self.config.log_std else -lowest)

    return Measured if trial.watched else Gaussian
