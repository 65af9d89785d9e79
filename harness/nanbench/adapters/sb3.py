"""Training a Stable-Baselines3 or sb3-contrib model in a trial."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from nanbench.probe.remedies import apply_remedies
from nanbench.probe.trial.interface import Trial

_EPISODES_IN_A_SCORE = 20
_POLICY_HEADS = ("action_net", "actor.mu", "actor.log_std", "q_net")
# The trial's budget ends the run. A schedule over this many steps stays at its first value.
_ENDLESS = 10**12


def train_model(
    model: BaseAlgorithm,
    trial: Trial,
    *,
    before_rollout: Callable[[], None] | None = None,
    grad_clip: float | None = None,
    skip_bad_updates: bool = False,
) -> None:
    """Attach the detectors to a model, and train it to the end. Make it with the trial's seed and device.

    The score is the mean return of the latest episodes. Updates are the actor's, where it has an optimizer of its own.
    `before_rollout` is for measurements, and runs only in a watched trial. `grad_clip` is for algorithms that have no
    `max_grad_norm`, and clips for each optimizer apart.
    """
    if model.device.type != trial.device.type:
        raise RuntimeError(f"the model is on {model.device}, not on {trial.device}. Pass it device=trial.device")
    model.set_logger(Logger(folder=None, output_formats=[]))  # the default one makes a folder
    owners = [getattr(model.policy, "actor", model.policy), *model.policy.modules(), model]
    found = (value for owner in owners for value in vars(owner).values() if isinstance(value, torch.optim.Optimizer))
    optimizers = list(dict.fromkeys(found))
    trial.count_updates_of(optimizers[0])
    with ExitStack() as undo:
        apply_remedies(undo, grad_clip, skip_bad_updates, only=optimizers)
        trial.watch_env(model.get_env())
        for name, module in model.policy.named_modules():
            if trial.watched and name in _POLICY_HEADS:
                undo.enter_context(module.register_forward_hook(lambda _, __, output: trial.policy_output(output)))
        model.learn(_ENDLESS, callback=_Callback(trial, before_rollout))


class _Callback(BaseCallback):
    def __init__(self, trial: Trial, before_rollout: Callable[[], None] | None) -> None:
        super().__init__()
        self._trial, self._before_rollout = trial, before_rollout

    def _on_rollout_start(self) -> None:
        if self._before_rollout and self._trial.watched:
            self._before_rollout()

    def _on_step(self) -> bool:
        return self._trial.running

    def _on_rollout_end(self) -> None:
        if episodes := list(self.model.ep_info_buffer or ())[-_EPISODES_IN_A_SCORE:]:
            self._trial.score(statistics.fmean(episode["r"] for episode in episodes))
