"""The hazard. Measuring it does not affect training."""

from typing import Any

from nanbench import Trial

from .distribution import SlotDistribution


def log_the_miss(action_dist: SlotDistribution, trial: Trial) -> None:
    """Before each masking, log how far from 1 the sum is of any cached probabilities that it will validate."""
    config = action_dist.config
    apply_masking = action_dist.apply_masking

    def measured(masks: Any) -> None:
        miss = (action_dist.distribution.probs.detach().sum(-1) - 1).abs().max()
        trial.hazard(miss if config.validate_args and not config.drop_cache else 0.0)
        apply_masking(masks)

    if trial.watched:
        action_dist.apply_masking = measured
