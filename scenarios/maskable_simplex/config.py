from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    budget: int = 288
    """Updates. An iteration has 16: 4 epochs of 4 minibatches."""
    lr: float = 1e-2
    drop_cache: bool = False
    """Forget the old probabilities before masking."""
    validate_args: bool = True
    slots: int = 4000
    """The number of actions."""
    grad_clip: float = 0.5
    skip_bad_updates: bool = False
