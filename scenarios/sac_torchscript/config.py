from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Config:
    budget: int = 2500
    """Updates of the actor: one per environment step."""
    lr: float = 3e-3
    jacobian: Literal["naive", "softplus", "epsilon"] = "naive"
    """How the log-probability is corrected for the tanh that squashes the action."""
    executor: Literal["fused", "unfused", "eager"] = "fused"
    """TorchScript with a fuser (oneDNN on CPU, the default one on CUDA), without one, or no TorchScript."""
    layer_norm: bool = False
    grad_clip: float | None = None
    skip_bad_updates: bool = False
    check_before_saving: bool = False
    warm_up_after_load: bool = False
    """Make one discarded call of the actor between loading a checkpoint and acting."""
    checkpoint_every: int = 50
    hidden: int = 64
    batch: int = 64
    random_steps: int = 400
    reward_scale: float = 10.0
    alpha: float = 0.05
    gamma: float = 0.98
    tau: float = 0.02
