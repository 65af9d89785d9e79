"""What this scenario records beyond the standard detectors. None of it affects training."""

import math
from typing import Self

import torch

from nanbench import Trial
from nanbench.adapters.rllib import PolicyCall


class Measurements:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._lowest = torch.tensor(math.inf, device=trial.device)

    def observe(self, call: PolicyCall) -> None:
        log_std = call.outputs[:, 1]
        low, high = log_std.aminmax()
        self._trial.hazard(high)
        self._lowest = torch.fmin(self._lowest, low)
        if call.learning:
            self._check_kl_and_entropy(call.batch["action_dist_inputs"], call.outputs)

    def _check_kl_and_entropy(self, old: torch.Tensor, new: torch.Tensor) -> None:
        """By torch's formulas for a Normal, less their constants, so that they overflow where torch's do."""
        old_std, new_std = old[:, 1].exp(), new[:, 1].exp()
        variance_ratio = (old_std / new_std).square()
        self._trial.check("kl", variance_ratio + ((old[:, 0] - new[:, 0]) / new_std).square() - variance_ratio.log())
        self._trial.check("entropy", new_std.log())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lowest.isfinite():
            self._trial.note("lowest_log_std", round(self._lowest.item(), 2))
