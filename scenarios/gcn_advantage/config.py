from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Config:
    budget: int = 480
    """Updates of the node-picking policy. An iteration has 16: 4 epochs of 4 minibatches."""
    lr: float = 1e-2
    bound: Literal["none", "tanh", "layer_norm"] = "none"
    """Keeps the embeddings in range: a tanh on the GCN's output, or a layer norm on its input."""
    feedback: bool = True
    """The GCN's output becomes the next observation's node features."""
    float64_standardize: bool = False
    """Standardize advantages in float64 whenever float32 would overflow."""
    grad_clip: float | None = None
    call_clip: bool = True
    """RLlib calls clip_grad_norm_ even when grad_clip is none, with an infinite limit."""
    skip_bad_updates: bool = False
    symlog_reward: bool = False
    scale_spill_weight: bool = False
    vf_clip: float = 10.0
    gamma: float = 0.9
    nodes: int = 32
    colours: int = 3
    embedding: int = 64
    envs: int = 8
    env_runners: int = 0
    """Remote ones. With any, a private Ray cluster is started on loopback."""
    minibatch: int = 64
    epochs: int = 4
