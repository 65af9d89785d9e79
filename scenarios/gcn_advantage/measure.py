"""What this scenario records beyond the standard detectors. None of it affects training."""

from collections.abc import Mapping
from typing import Self

import torch

from nanbench import Trial
from nanbench.adapters.rllib import PolicyCall

from .config import Config


class Measurements:
    def __init__(self, config: Config, trial: Trial) -> None:
        self._config, self._trial = config, trial
        self._saw_nan = {place: torch.tensor(False, device=trial.device) for place in ("learner", "rollout")}

    def observe(self, call: PolicyCall) -> None:
        if call.policy == "pick":
            largest = call.outputs[:, self._config.nodes :].abs().max()
            self._trial.hazard(largest)
            self._saw_nan["learner" if call.learning else "rollout"] |= largest.isnan()

    def after_iteration(self, models: Mapping[str, torch.nn.Module]) -> None:
        loop = models["pick"].get_parameter("gcn.lin.weight").detach()[:, : self._config.embedding]
        if self._trial.watched and loop.isfinite().all():
            self._trial.note("spectral_radius", round(torch.linalg.eigvals(loop).abs().max().item(), 2))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._trial.note("gcn_nan_in", [place for place, seen in self._saw_nan.items() if seen])
