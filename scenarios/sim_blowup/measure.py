"""The hazard. Measuring it does not affect training."""

import numpy as np
import torch

from nanbench import Trial

from .config import Config
from .env import Whirl


class MeasuredWhirl(Whirl):
    """Logs the largest joint speed after each step, taking NaN for an infinite one."""

    def __init__(self, config: Config, trial: Trial) -> None:
        super().__init__(config, trial.seed, trial.device)
        self.trial = trial

    def advance(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = super().advance(actions)
        if self.trial.watched:
            self.trial.hazard(np.fmin(np.abs([arm.qvel for arm in self.arms]), np.inf).max())
        return result
