"""Training RLlib's PPO in a trial, on either API stack."""

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import scipy.signal  # noqa: F401  (RLlib would import it afresh in every trial)
import torch
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo import ppo as ppo_module
from ray.util.debug import disable_log_once_globally

from nanbench.adapters.ray_runtime import loopback_cluster, no_cluster
from nanbench.probe.hooks.patching import intercept
from nanbench.probe.remedies import drop_nonfinite_gradients
from nanbench.probe.trial.interface import Trial

DEFAULT_POLICY = "default_policy"


@dataclass(frozen=True)
class PolicyCall:
    """One forward pass of a policy in the trial's own process, while sampling or learning."""

    policy: str
    batch: Mapping[str, Any]
    outputs: torch.Tensor
    """The inputs of the action distribution, detached."""
    learning: bool


def ppo_config(new_stack: bool, policy_class: type | None = None) -> Any:
    """Returns a PPOConfig for torch with no remote env runners. `policy_class` replaces the old stack's policy."""
    algorithm = PPO
    if policy_class:
        algorithm = type("PPO", (PPO,), {"get_default_policy_class": classmethod(lambda *_: policy_class)})
    return (
        PPOConfig(algorithm)
        .framework("torch")
        .api_stack(enable_rl_module_and_learner=new_stack, enable_env_runner_and_connector_v2=new_stack)
        .env_runners(num_env_runners=0)
    )


def train_ppo(
    config: Any,
    trial: Trial,
    *,
    observe: Callable[[PolicyCall], None] | None = None,
    after_iteration: Callable[[Mapping[str, torch.nn.Module]], None] | None = None,
    counted_policy: str = DEFAULT_POLICY,
    skip_bad_updates: bool = False,
) -> None:
    """Build the algorithm on the trial's seed and device, attach the detectors, and train to the end.

    The score is the mean episode return. `after_iteration` is given each policy's model, once before the
    first iteration too. Ray is started only if the config asks for remote env runners.
    """
    gpus = int(trial.device.type == "cuda")
    new_stack = config.enable_rl_module_and_learner
    config.debugging(seed=trial.seed, log_sys_usage=False).reporting(log_gradients=False)
    if new_stack:
        config.learners(num_learners=0, num_gpus_per_learner=gpus)
    else:
        config.resources(num_gpus=gpus)
    with ExitStack() as undo:
        # The new stack logs whole tensors at every non-finite gradient.
        logging.disable(logging.WARNING)
        undo.callback(logging.disable, logging.NOTSET)
        # Summarising a batch for a debug log can raise a numpy warning that training never would.
        disable_log_once_globally()
        remote = config.num_env_runners
        undo.enter_context(loopback_cluster(remote + 1, gpus, trial.scratch) if remote else no_cluster())
        algorithm = config.build_algo()
        undo.callback(algorithm.stop)
        stack = (_NewStack if new_stack else _OldStack)(algorithm, trial, undo, observe)
        models = stack.models()
        _require_device(models, trial.device)
        trial.count_updates_of(stack.optimizer(counted_policy))
        if skip_bad_updates:
            stack.skip_bad_updates()
        if trial.watched:
            stack.watch()
        while True:
            if after_iteration:
                after_iteration(models)
            if not trial.running:
                break
            # The mean is NaN, in healthy runs too, until an episode has finished.
            trial.score(algorithm.train().get("env_runners", {}).get("episode_return_mean", math.nan))


def _require_device(models: Mapping[str, torch.nn.Module], device: torch.device) -> None:
    """Raise if a model is not on the trial's device, because RLlib falls back to the CPU without a word."""
    for name, model in models.items():
        placed = next(model.parameters()).device
        if placed.type != device.type:
            raise RuntimeError(f"RLlib put policy {name!r} on {placed}, not on {device}")


@dataclass
class _Stack:
    """Attaches a trial to a built algorithm. There is a subclass for each of RLlib's two API stacks."""

    algorithm: Any
    trial: Trial
    undo: ExitStack
    observe: Callable[[PolicyCall], None] | None

    def __post_init__(self) -> None:
        self._checked = cache(self._with_checked_logp)

    @property
    def is_remote(self) -> bool:
        return bool(self.algorithm.config.num_env_runners)

    def see(self, policy: str, batch: Mapping[str, Any], outputs: torch.Tensor) -> None:
        self.trial.policy_output(outputs)
        if self.observe:
            self.observe(PolicyCall(policy, batch, outputs.detach(), outputs.requires_grad))

    def _with_checked_logp(self, distribution: Any) -> Any:
        if isinstance(distribution, partial):
            return partial(self._with_checked_logp(distribution.func), *distribution.args, **distribution.keywords)

        def logp(instance: Any, *args: Any, **kwargs: Any) -> Any:
            result = distribution.logp(instance, *args, **kwargs)
            self.trial.policy_output(result)
            return result

        return type(distribution.__name__, (distribution,), {"logp": logp})


class _OldStack(_Stack):
    @property
    def policies(self) -> dict[str, Any]:
        return {name: self.algorithm.get_policy(name) for name in self.algorithm.env_runner.policy_map}

    def models(self) -> dict[str, torch.nn.Module]:
        return {name: policy.model for name, policy in self.policies.items()}

    def optimizer(self, policy: str) -> Any:
        return self.policies[policy]._optimizers[0]

    def skip_bad_updates(self) -> None:
        def clip_then_drop(model: torch.nn.Module, clip: Callable[..., Any], *args: Any) -> Any:
            info = clip(*args)
            drop_nonfinite_gradients(model.parameters())
            return info

        for policy in self.policies.values():
            intercept(self.undo, policy, "extra_grad_process", partial(clip_then_drop, policy.model))

    def watch(self) -> None:
        if not self.is_remote:
            self.algorithm.env_runner.foreach_env(self.trial.watch_env)
        intercept(self.undo, ppo_module, "synchronous_parallel_sample", self._sample)
        for name, policy in self.policies.items():
            intercept(self.undo, policy.model, "forward", partial(self._forward, name))
            intercept(self.undo, policy, "loss", self._loss)

    def _sample(self, sample: Callable[..., Any], **kwargs: Any) -> Any:
        sampled = sample(**kwargs)
        if sampled:
            batches = sampled.as_multi_agent().policy_batches.values()
            if self.is_remote:
                self.trial.env_steps(sampled.env_steps(), [(b["obs"], b["rewards"]) for b in batches])
            self.trial.policy_output([batch["action_logp"] for batch in batches])
        return sampled

    def _forward(self, policy: str, forward: Callable[..., Any], batch: Any, *args: Any) -> Any:
        result = forward(batch, *args)
        self.see(policy, batch, result[0])
        return result

    def _loss(self, loss: Callable[..., Any], model: Any, distribution: type, batch: Any) -> Any:
        return loss(model, self._checked(distribution), batch)


class _NewStack(_Stack):
    @property
    def learner(self) -> Any:
        return self.algorithm.learner_group._learner

    def models(self) -> dict[str, torch.nn.Module]:
        return dict(self.learner.module.items())

    def optimizer(self, policy: str) -> Any:
        return self.learner.get_optimizer(policy)

    def skip_bad_updates(self) -> None:
        def apply_if_finite(apply: Callable[..., Any], gradients: dict[Any, torch.Tensor]) -> Any:
            parameters = [p for model in self.models().values() for p in model.parameters()]
            return apply({} if drop_nonfinite_gradients(parameters) else gradients)

        intercept(self.undo, self.learner, "apply_gradients", apply_if_finite)

    def watch(self) -> None:
        if not self.is_remote:
            self.trial.watch_env(self.algorithm.env_runner.env)
        intercept(self.undo, ppo_module, "synchronous_parallel_sample", self._sample)
        for name, model in self.models().items():
            intercept(self.undo, model, "_forward_train", partial(self._forward, name))
            intercept(self.undo, model, "get_train_action_dist_cls", lambda get: self._checked(get()))

    def _sample(self, sample: Callable[..., Any], **kwargs: Any) -> Any:
        episodes, metrics = sample(**kwargs)
        for episode in episodes:
            if self.is_remote:
                self.trial.env_steps(len(episode), episode.get_observations(), episode.get_rewards())
            for agent in getattr(episode, "agent_episodes", {None: episode}).values():
                self.trial.policy_output(agent.get_extra_model_outputs("action_logp"))
        return episodes, metrics

    def _forward(self, policy: str, forward: Callable[..., Any], batch: Any, **kwargs: Any) -> Any:
        result = forward(batch, **kwargs)
        self.see(policy, batch, result["action_dist_inputs"])
        return result
