"""The hazard. Measuring it does not affect training."""

from typing import Any

from nanbench import Trial

from .distribution import SlotDistribution


def log_the_miss(action_dist: SlotDistribution, trial: Trial) -> None:
    """Before each masking, log how far the cached probabilities are from summing to 1."""
    apply_masking = action_dist.apply_masking

    def measured(masks: Any) -> None:
        trial.hazard((action_dist.distribution.probs.detach().sum(-1) - 1).abs().max())
        apply_masking(masks)

    if trial.watched:
        action_dist.apply_masking = measured
