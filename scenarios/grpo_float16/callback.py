"""What ties the trainer to a trial: its scores, its measurements, its end, and the skipping of bad updates."""

import statistics
from collections import deque
from typing import Any

import torch
from transformers import TrainerCallback

from nanbench import Trial, drop_nonfinite_gradients


class TrialCallback(TrainerCallback):
    def __init__(self, trial: Trial, skip_bad_updates: bool) -> None:
        self._trial, self._skip_bad_updates = trial, skip_bad_updates
        self._rewards: deque[float] = deque(maxlen=10)

    def on_train_begin(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        if self._trial.watched:
            head = model.get_submodule("lm_head")
            head.register_forward_hook(lambda _, __, logits: self._trial.policy_output(logits))

    def on_pre_optimizer_step(self, *_: Any, model: torch.nn.Module, **__: Any) -> None:
        if self._skip_bad_updates:
            drop_nonfinite_gradients(model.parameters())

    def on_step_end(self, args: Any, state: Any, control: Any, *, optimizer: Any, **_: Any) -> None:
        if self._trial.watched and optimizer.state:
            lost = [(each["exp_avg_sq"] == 0) & (each["exp_avg"] != 0) for each in optimizer.state.values()]
            self._trial.hazard(torch.cat([each.flatten() for each in lost]).float().mean())
        control.should_training_stop = not self._trial.running

    def on_log(self, args: Any, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "reward" in logs:
            self._trial.env_steps(args.generation_batch_size, logs["reward"])
            self._rewards.append(logs["reward"])
            self._trial.score(statistics.fmean(self._rewards))
