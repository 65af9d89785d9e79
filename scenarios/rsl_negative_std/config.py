from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    budget: int = 1200
    """Updates. An iteration has 20: 5 epochs of 4 minibatches."""
    lr: float = 1e-3
    adaptive_lr: bool = True
    """rsl_rl's default, which moves the rate to keep the KL divergence near 0.01."""
    log_std: bool = False
    """Take the network's output as the logarithm of the std."""
    floor: float | None = None
    """The least that the std may be."""
    grad_clip: float = 1.0
    skip_bad_updates: bool = False
