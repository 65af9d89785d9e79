from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Config:
    budget: int = 240
    """Updates by all workers together: one per episode."""
    lr: float = 3e-3
    cleaning: Literal["dropna", "finite_rows", "log1p", "clip"] = "dropna"
    schedule: Literal["lock_step", "hogwild"] = "lock_step"
    """In lock-step, all workers compute gradients on the same weights and apply them in rank order."""
    shared_step: bool = False
    """Share Adam's step counter, as its moments are."""
    gumbel_on: Literal["probabilities", "logits"] = "probabilities"
    bptt: int | None = None
    """Cut backpropagation every so many bars. With none, it spans the episode."""
    grad_clip: float | None = 40.0
    clip_by: Literal["norm", "value"] = "norm"
    error_if_nonfinite: bool = False
    skip_bad_updates: bool = False
    dtype: Literal["float32", "float64"] = "float32"
    spawn: bool = False
    """Start workers as new interpreters on the CPU too, as they always are on CUDA."""
    workers: int = 4
    width: int = 32
    gamma: float = 0.5
    tickers: int = 60
    bars: int = 100
    lags: int = 6
    feature_scale: float = 100.0
    """100 gives returns in percent."""
