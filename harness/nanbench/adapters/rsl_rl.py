"""Training rsl_rl's PPO in a trial."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from nanbench.probe.hooks.patching import intercept
from nanbench.probe.remedies import apply_remedies
from nanbench.probe.trial.interface import Trial


class Task(VecEnv):
    """An rsl_rl environment that counts steps and restarts episodes. A subclass gives the three methods below."""

    def __init__(self, num_envs: int, num_actions: int, episode_length: int, device: torch.device) -> None:
        self.num_envs, self.num_actions, self.max_episode_length = num_envs, num_actions, episode_length
        self.device = device
        self.cfg: dict[str, Any] = {}
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)

    @abstractmethod
    def restart(self, which: torch.Tensor) -> None:
        """Begin a new episode in each environment for which `which` is true."""

    @abstractmethod
    def observe(self) -> torch.Tensor:
        """Returns a row for each environment."""

    @abstractmethod
    def advance(self, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Take a step in every environment. Returns the rewards, and which episodes it has ended."""

    def reset(self) -> None:
        self.restart(torch.ones(self.num_envs, dtype=torch.bool, device=self.device))

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": self.observe()}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        rewards, ended = self.advance(actions)
        self.episode_length_buf += 1
        timed_out = self.episode_length_buf >= self.max_episode_length
        dones = ended | timed_out
        if dones.any():
            self.episode_length_buf[dones] = 0
            self.restart(dones)
        return self.get_observations(), rewards, dones.long(), {"time_outs": timed_out & ~ended}


def ppo_config(
    *,
    steps: int,
    hidden: Sequence[int],
    distribution: Mapping[str, Any],
    check_for_nan: bool = True,
    **algorithm: Any,
) -> dict[str, Any]:
    """Returns a runner's config for an actor and a critic that are MLPs. `algorithm` holds PPO's own arguments."""
    network = {"class_name": "MLPModel", "hidden_dims": list(hidden), "activation": "elu"}
    return {
        "num_steps_per_env": steps,
        "check_for_nan": check_for_nan,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": {**network, "distribution_cfg": dict(distribution)},
        "critic": network,
        "algorithm": {"class_name": "PPO", **algorithm},
    }


def train_ppo(env: VecEnv, config: dict[str, Any], trial: Trial, *, skip_bad_updates: bool = False) -> None:
    """Build a runner on the trial's device, attach the detectors, and train to the end.

    Any rsl_rl environment will do, and a `Task` is reset first. The score is the mean of a rollout's finite rewards.
    """
    rewards: list[torch.Tensor] = []

    def step(take_step: Callable[..., Any], actions: torch.Tensor) -> Any:
        result = take_step(actions)
        trial.env_steps(env.num_envs, actions, list(result[0].values()), result[1])
        rewards.append(result[1].clone())
        return result

    if isinstance(env, Task):
        env.reset()
    runner = OnPolicyRunner(env, config, log_dir=None, device=str(trial.device))
    trial.count_updates_of(runner.alg.optimizer)
    with ExitStack() as undo:
        apply_remedies(undo, None, skip_bad_updates, only=[runner.alg.optimizer])
        intercept(undo, env, "step", step)
        if trial.watched:
            undo.enter_context(runner.alg.actor.mlp.register_forward_hook(lambda _, __, out: trial.policy_output(out)))
        while trial.running:
            runner.learn(1, init_at_random_ep_len=runner.current_learning_iteration is None)
            latest = torch.cat(rewards)
            trial.score(latest[latest.isfinite()].mean().item())
            rewards.clear()


def random_reward(task: Task, episodes: int = 4) -> float:
    """Returns the mean reward of a step when actions are standard normal, as an untrained policy's are."""
    torch.manual_seed(0)
    task.reset()
    actions = torch.randn(episodes * task.max_episode_length, task.num_envs, task.num_actions, device=task.device)
    return torch.cat([task.step(each)[1] for each in actions]).mean().item()
