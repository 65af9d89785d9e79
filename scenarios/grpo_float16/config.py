from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Config:
    budget: int = 60
    """Updates. Each has 32 new completions, in groups of 8."""
    weights: Literal["float16", "bfloat16", "float32"] = "float16"
    lr: float = 3e-3
    adam_eps: float = 1e-8
    fused: bool = False
    """Use the fused AdamW, which is the trainer's default today."""
    grad_clip: float = 1.0
    skip_bad_updates: bool = False
