"""Saving, auditing and reloading checkpoints."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from nanbench import Trial

from .agent import Agent
from .config import Config

NETWORKS = ("actor", "critic", "target")


def save(agent: Agent, path: Path) -> dict[str, Any]:
    state = {name: part.state_dict() for name, part in agent.parts.items()}
    if agent.config.check_before_saving and not _weights(state).isfinite().all():
        raise FloatingPointError("refusing to save a checkpoint with non-finite weights")
    torch.save(state, path)
    return state


def resume(trial: Trial, rank: int, config: Config, env_id: str, path: Path) -> None:
    """What its owner did next morning: load the last checkpoint in a new process, and act."""
    agent = Agent(config, trial.device)
    for name, state in torch.load(path, weights_only=True).items():
        agent.parts[name].load_state_dict(state)
    observation, _ = gym.make(env_id).reset(seed=trial.seed)
    if config.warm_up_after_load:
        agent.act(observation, greedy=True)
    try:
        agent.act(observation)
    except RuntimeError as error:
        trial.detect("reload", f"RuntimeError: {error}")
        trial.note("reload", "crashed")
    else:
        trial.note("reload", "ran")


class Audit:
    """Reads each checkpoint back from disk. It only measures."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._poisoned = 0
        self._all_exact = True

    def __call__(self, saved: dict[str, Any], path: Path) -> None:
        # This process wrote the file a moment ago, and the restricted unpickler takes twice as long.
        loaded = _weights(torch.load(path, weights_only=False))
        self._all_exact &= torch.equal(loaded.view(torch.int32), _weights(saved).view(torch.int32))
        self._trial.note("saves_were_exact", self._all_exact)
        if loaded.isfinite().all():
            self._trial.note("last_good_checkpoint", self._trial.updates)
        else:
            self._poisoned += 1
            self._trial.note("poisoned_checkpoints", self._poisoned)
            self._trial.note("nan_share", round(loaded.isnan().float().mean().item(), 3))
            self._trial.detect("checkpoint_audit")


def _weights(state: dict[str, Any]) -> torch.Tensor:
    return torch.cat([tensor.flatten() for name in NETWORKS for tensor in state[name].values()])
