from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Config:
    budget: int = 300
    """Updates. An iteration has 20: 5 epochs of 4 minibatches."""
    time_step: float = 0.02
    """Of the physics, in seconds. An action lasts 0.2."""
    broken_reward: Literal["kept", "zeroed", "multiplied"] = "kept"
    """What becomes of the reward of a step in which the state stops being finite."""
    check_for_nan: bool = False
    """rsl_rl's own check of what the environment returns, which is on by default today."""
    log_std: bool = False
    lr: float = 1e-3
    adaptive_lr: bool = True
    grad_clip: float = 1.0
    skip_bad_updates: bool = False
