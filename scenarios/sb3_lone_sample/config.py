from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    budget: int = 504
    """Updates. An iteration has 72: 8 epochs of 8 full minibatches and one of a single sample."""
    lr: float = 1e-3
    length_guard: bool = False
    """Leave a minibatch of one sample as it is."""
    eps: float = 1e-8
    """Added to the advantages' standard deviation."""
    grad_clip: float = 0.5
    skip_bad_updates: bool = False
    envs: int = 5
    steps: int = 205
    """In each environment, in a rollout."""
    minibatch: int = 128
    epochs: int = 8
