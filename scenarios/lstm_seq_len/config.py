from dataclasses import dataclass
from typing import Literal

Norm = Literal["eps_outside_sqrt", "eps_inside_sqrt", "layer_norm", "real_rows_only", "none"]


@dataclass(frozen=True)
class Config:
    budget: int = 960
    """Updates. An iteration has about 32: 8 epochs of 4 minibatches."""
    lr: float = 5e-3
    max_seq_len: int = 20
    norm: Norm = "eps_outside_sqrt"
    """How each step's features are normalised before the LSTM."""
    env: Literal["StatelessCartPole", "Acrobot-v1"] = "StatelessCartPole"
    grad_clip: float | None = 10.0
    skip_bad_updates: bool = False
    new_api_stack: bool = False
    dropout: float = 0.0
    observation_scale: float = 10.0
    gamma: float = 0.95
    gae_lambda: float = 0.9
    kl_coeff: float = 0.0
    vf_loss_coeff: float = 0.05
    vf_clip: float = 1000.0
    envs: int = 16
    complete_episodes: bool = False
    batch: int = 1024
    minibatch: int = 256
    epochs: int = 8
