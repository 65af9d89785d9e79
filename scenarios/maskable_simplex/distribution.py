"""Masking as sb3-contrib did it before 2.8.0."""

from typing import Any, Self

import torch
from sb3_contrib.common.maskable import distributions
from torch.distributions import Categorical

from .config import Config

MASKED = -1e8


class MaskableCategorical(distributions.MaskableCategorical):
    """Masks by building the distribution again on the same object. The constructor does so once, with no mask."""

    def __init__(self, logits: torch.Tensor, config: Config) -> None:
        self.config = config
        super().__init__(logits=logits, validate_args=config.validate_args)

    def apply_masking(self, masks: Any) -> None:
        logits, validate = self._original_logits, self.config.validate_args
        if masks is not None:
            self.masks = torch.as_tensor(masks, dtype=torch.bool, device=logits.device).view_as(logits)
            logits = logits.masked_fill(~self.masks, MASKED)
        if self.config.drop_cache:
            self.__dict__.pop("probs", None)  # THE FIX: forget the old probabilities first
            Categorical.__init__(self, logits=logits, validate_args=validate)  # THE FIX
        else:
            # THE FAULT: this also validates the probabilities from before, whose sum may be 1e-6 off
            Categorical.__init__(self, logits=logits, validate_args=validate)
        self.probs = self.logits.softmax(-1)


class SlotDistribution(distributions.MaskableCategoricalDistribution):
    def __init__(self, config: Config) -> None:
        super().__init__(config.slots)
        self.config = config

    def proba_distribution(self, action_logits: torch.Tensor) -> Self:
        self.distribution = MaskableCategorical(action_logits, self.config)
        return self
