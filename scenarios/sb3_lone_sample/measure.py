"""What this scenario records beyond the standard detectors. None of it affects training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nanbench import Trial

from .config import Config


def smallest_normalised(config: Config) -> int:
    """Returns the size of the smallest minibatch whose advantages are normalised."""
    last = config.envs * config.steps % config.minibatch
    return config.minibatch if last == 0 or (last == 1 and config.length_guard) else last


@contextmanager
def counting_nan_weights(policy: torch.nn.Module, trial: Trial) -> Iterator[None]:
    """Note the share of the weights that are NaN when training ends, even by an error."""
    try:
        yield
    finally:
        weights = torch.nn.utils.parameters_to_vector(policy.parameters())
        trial.note("share_of_nan_weights", weights.isnan().float().mean().item())
