from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Config:
    budget: int = 1440
    """Updates. An iteration has 24: 6 epochs of 4 minibatches."""
    lr: float = 1e-3
    head: Literal["unbounded", "tanh", "clamp"] = "unbounded"
    """What stands between the last linear layer and the Gaussian's mean and log_std."""
    log_std_range: tuple[float, float] = (-20.0, 2.0)
    """For the clamp."""
    free_log_std: bool = False
    """Make log_std a parameter of its own instead of an output."""
    hidden: tuple[int, ...] = (128, 128, 128)
    entropy_coeff: float = 0.05
    kl_coeff: float = 0.0
    surrogate: bool = True
    """Whether the loss has PPO's surrogate term."""
    grad_clip: float | None = None
    skip_bad_updates: bool = False
    new_api_stack: bool = False
    new_stack_clip: float | None = None
    """The new stack's own limit on log_std. RLlib's default is 20."""
    gamma: float = 0.9
    gae_lambda: float = 0.8
    envs: int = 16
    batch: int = 512
    minibatch: int = 128
    epochs: int = 6
